package ethernet

import (
	"net"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
	"github.com/rxed/rxed/xdp"
)

func TestModeIsAFlag(t *testing.T) {
	var mode XDPMode
	var flag pflag.Value = &mode
	for _, name := range []string{"native", "generic", "auto"} {
		if err := flag.Set(name); err != nil || flag.String() != name {
			t.Errorf("%s became %v, %v", name, flag, err)
		}
	}
	if err := flag.Set("fast"); err == nil || mode != 0 {
		t.Errorf("an unknown mode became %v, %v", mode, err)
	}
}

func TestOpenRefusesBadInput(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	ip(t, h, "link add idle type veth peer name idle-peer")
	for _, c := range []struct {
		config Config
		errno  unix.Errno
		remedy string
	}{
		{Config{Interface: "missing"}, unix.ENODEV, "ip link"},
		{Config{Interface: strings.Repeat("long", 50)}, unix.ENODEV, "ip link"},
		{Config{Interface: "idle"}, unix.ENETDOWN, "ip link set idle up"},
		{Config{Interface: "lo"}, unix.EMEDIUMTYPE, "--loopback"},
		{Config{Workers: -1}, unix.EINVAL, "use 1 to"},
		{Config{Workers: bpf.MaxWorkers + 1}, unix.EINVAL, "use 1 to"},
		{Config{Mode: 9}, unix.EINVAL, "use auto"},
		{Config{ZeroCopy: true, Mode: XDPGeneric}, unix.EINVAL, "use native"},
		{Config{ZeroCopy: true}, unix.EOPNOTSUPP, "use copy mode"},
	} {
		_, err := tryOpen(t, h, c.config)
		wantError(t, err, c.errno, c.remedy)
	}
	_, err := Open(Config{})
	wantError(t, err, unix.EINVAL, "ip link")
	open(t, h, Config{}) // The failures left nothing behind.
}

func TestOpenRefusesATakenPort(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	for _, network := range []string{"udp4", "udp6"} {
		var other net.PacketConn
		var err error
		h.Do(t, func() { other, err = net.ListenUDP(network, &net.UDPAddr{Port: wire.Port}) })
		check(t, err)
		_, err = tryOpen(t, h, Config{})
		wantError(t, err, unix.EADDRINUSE, "Soft-RoCE")
		check(t, other.Close())
	}
	open(t, h, Config{})
	_, err := tryOpen(t, h, Config{})
	wantError(t, err, unix.EADDRINUSE, "other rxed")
}

func TestOpenRefusesWhatOthersHave(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	iface, err := h.Netlink.LinkByName(netlab.Iface)
	check(t, err)

	program, err := bpf.Load(1)
	check(t, err)
	h.Do(t, func() { check(t, program.AttachGeneric(iface.Attrs().Index)) })
	for _, mode := range []XDPMode{XDPAuto, XDPNative, XDPGeneric} {
		_, err = tryOpen(t, h, Config{Mode: mode})
		wantError(t, err, unix.EBUSY, "another XDP program")
	}
	check(t, program.Close())

	var q *xdp.Queue
	h.Do(t, func() { q, err = xdp.Open(queueConfig(Config{Workers: 1}, iface.Attrs().Index, 0, 64)) })
	check(t, err)
	_, err = tryOpen(t, h, Config{})
	wantError(t, err, unix.EBUSY, "another AF_XDP socket")
	check(t, q.Close())
	open(t, h, Config{})
}

// openWith opens a link on a thread that has only the given capabilities, and closes it again.
func openWith(t *testing.T, h testhost.Host, capabilities ...uint) error {
	t.Helper()
	var namespace netns.NsHandle
	var err error
	h.Do(t, func() { namespace, err = netns.Get() })
	check(t, err)
	defer func() { check(t, namespace.Close()) }()

	var sets [2]unix.CapUserData
	for _, c := range capabilities {
		sets[c/32].Effective |= 1 << (c % 32)
		sets[c/32].Permitted |= 1 << (c % 32)
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // For good, so that the thread ends with the goroutine.
		err := netns.Set(namespace)
		if err == nil {
			err = unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
		}
		var l *Link
		if err == nil {
			l, err = Open(Config{Interface: netlab.Iface})
		}
		if err == nil {
			err = l.Close()
		}
		result <- err
	}()
	return <-result
}

// The main thread cannot end, so keep openWith from landing on it.
func init() { runtime.LockOSThread() }

func TestOpenNamesTheMissingPrivilege(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	var limit unix.Rlimit
	check(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit))
	check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: 64 << 10, Max: limit.Max}))
	defer func() { check(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit)) }()

	wantError(t, openWith(t, h), unix.EPERM, "CAP_BPF")
	wantError(t, openWith(t, h, unix.CAP_BPF), unix.EPERM, "CAP_NET_ADMIN")
	wantError(t, openWith(t, h, unix.CAP_BPF, unix.CAP_NET_ADMIN), unix.EPERM, "CAP_NET_RAW")
	wantError(t, openWith(t, h, unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW), unix.ENOBUFS, "ulimit -l")
	check(t, openWith(t, h, unix.CAP_BPF, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_IPC_LOCK))
}

func TestAutoModeFallsBackToGeneric(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{Queues: 2})
	// A veth refuses native XDP if its peer sends on more queues than it receives on.
	testhost.NeedTool(t, "ethtool")
	hostB.Run(t, "ethtool", "-L", netlab.Iface, "rx", "1")
	_, err := tryOpen(t, hostB, Config{Mode: XDPNative})
	wantError(t, err, unix.ENOSPC, "use generic XDP")

	a, b := open(t, hostA, Config{Workers: 2}), open(t, hostB, Config{})
	if a.State().Mode != "native XDP, copy mode" || b.State().Mode != "generic XDP, copy mode" {
		t.Errorf("modes are %q and %q", a.State().Mode, b.State().Mode)
	}
	deliver(t, a.ports[1].sockets, b.ports[0].sockets, b.packet(2, 1024))
}

func TestTap(t *testing.T) {
	h := testhost.NewHost(t)
	h.Do(t, func() {
		tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		check(t, err)
		defer func() { check(t, unix.Close(tap)) }()
		request, err := unix.NewIfreq("tap0")
		check(t, err)
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_MULTI_QUEUE)
		check(t, unix.IoctlIfreq(tap, unix.TUNSETIFF, request))
		check(t, h.Sysctl("net.ipv6.conf.tap0.disable_ipv6", "1"))
		ip(t, h, "link set tap0 mtu 4200 up")

		l, err := Open(Config{Interface: "tap0"})
		check(t, err)
		defer func() { check(t, l.Close()) }()
		for _, payload := range []int{0, 1024, 4096} {
			frame, buffer := packet(l.State().MAC, l.State().Addresses[0].IP, 2, payload), make([]byte, 5000)
			_, err = unix.Write(tap, frame)
			check(t, err)
			send(l.ports[0].sockets, receive(t, l.ports[0].sockets))
			if n, err := unix.Read(tap, buffer); err != nil || string(buffer[:n]) != string(frame) {
				t.Errorf("a frame of %d bytes came back with %d, %v", len(frame), n, err)
			}
		}
	})
}

func TestOneProcessServesTwoInterfaces(t *testing.T) {
	hostA, router, hostB := testhost.Routed(t, netlab.Wire{})
	for name, h := range map[string]testhost.Host{"eth0": hostA, "eth1": hostB} {
		from, to := open(t, h, Config{}), open(t, router, Config{Interface: name})
		deliver(t, from.ports[0].sockets, to.ports[0].sockets, packet(to.State().MAC, to.State().Addresses[1].IP, 2, 8))
	}
}

func TestCloseReleasesEverything(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{Queues: 2})
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	cycle := func() {
		a := open(t, hostA, Config{Workers: 2})
		hop, err := a.Resolve(t.Context(), a.State().Addresses[1], hostB.IPv4)
		check(t, err)
		leave, err := a.Join(group4)
		check(t, err)
		check(t, a.Close())
		hop.Suspect()
		hop.Release()
		leave()
		_, err = a.Resolve(t.Context(), a.State().Addresses[1], hostB.IPv4)
		wantError(t, err, unix.ENETUNREACH, "closed")
	}
	cycle()
	before := descriptors()
	cycle()
	if after := descriptors(); after > before {
		t.Errorf("%d descriptors became %d", before, after)
	}
}
