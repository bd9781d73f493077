package links

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// The XDP link sees the IPv4 IDs that the kernel gave, and checks every bit of the ICRC.
func TestAnXDPHostAndAUDPHostTalk(t *testing.T) {
	for mtu, workers := range map[int]string{1500: "1", 4200: "3"} {
		hostA, hostB := testhost.Pair(t, netlab.Wire{MTU: mtu})
		a, b := serve(t, hostA, onUDP+" --workers "+workers), serve(t, hostB, onXDP)
		everything(connect(t, a, b, a.IPv4, b.IPv4))
		everything(dial(t, b, a, a.IPv6))
		a.expectZero(t, "drop_icrc", "drop_malformed", "udp_train_fallbacks")
		b.expectZero(t, "drop_icrc", "drop_malformed")
		if packets, trains := a.counter(t, "sent_pkts"), a.counter(t, "udp_sent_trains"); packets < 3*trains {
			t.Errorf("%d packets took %d trains", packets, trains)
		}
	}
}

// On UC, a packet that overtakes another makes a message vanish.
func TestPacketsOfManyQPsStayInOrderBetweenAnyWorkers(t *testing.T) {
	const qps, rounds, burst = 12, 20, 4
	for _, workers := range [][2]int{{1, 3}, {2, 3}, {3, 3}} {
		hostA, hostB := testhost.Pair(t, netlab.Wire{CutUp: true})
		// GRO then waits for more, as it would behind a NIC, and merges packets of different QPs.
		sh(t, hostB, "unshare -m sh -ec 'mount -t sysfs sysfs /sys; echo 3000000 >/sys/class/net/eth0/gro_flush_timeout'")
		a, b := serve(t, hostA, fmt.Sprint(onUDP, " --workers ", workers[0])), serve(t, hostB, fmt.Sprint(onUDP, " --workers ", workers[1]))
		from, to := rig.NewEnd(t, a.Open(t), rig.Options{}), rig.NewEnd(t, b.Open(t), rig.Options{})
		var senders, receivers []*rig.End
		for i := range qps {
			senders, receivers = append(senders, from.Sibling(verbs.QPConfig{Type: verbs.UC})), append(receivers, to.Sibling(verbs.QPConfig{Type: verbs.UC}))
			rig.Connect(senders[i], receivers[i])
		}
		for range rounds {
			for _, e := range slices.Repeat(receivers, burst) {
				e.Recv(0, 0, 8)
			}
			for _, e := range slices.Repeat(senders, burst) {
				e.Post(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("in order")})
			}
			for range qps * burst {
				from.Done()
				to.Done()
			}
		}
		b.expectZero(t, "drop_unreliable", "drop_no_qp")
	}
}

func TestDevicesOnTheLoopbackInterface(t *testing.T) {
	h := testhost.NewHost(t)
	first, second := netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("127.0.0.2")
	a, b := serve(t, h, "--iface lo"), serve(t, h, "--iface lo --address 127.0.0.2")
	everything(dial(t, a, b, second))
	everything(dial(t, b, a, first))
	if gids := rig.Must(b.Open(t).Query())(t).GIDs; !slices.Equal(gids, []netip.Addr{second, second}) || b.counter(t, "udp_rcvd_trains") == 0 {
		t.Errorf("the GIDs are %v, and the counters %v", gids, b.Stats(t).Counters)
	}
}

// Each pod hangs on a veth of its own, and the node's address is on another interface.
func TestANodeReachesItsRoutedPods(t *testing.T) {
	podA, h, podB := testhost.Routed(t, netlab.Wire{})
	address := netip.MustParseAddr("203.0.113.1")
	sh(t, h, "ip address add 203.0.113.1/32 dev lo")
	n := serve(t, h, "--iface lo --address 203.0.113.1")
	a, b := serve(t, podA, onUDP), serve(t, podB, onXDP)
	everything(dial(t, n, a, a.IPv4))
	everything(dial(t, b, n, address))
}

func TestOnABridge(t *testing.T) {
	s := testhost.NewSwitch(t, netlab.Wire{})
	b := serve(t, s.AddHost(t), onUDP)
	sh(t, s.Host, "ip address add 192.0.2.100/24 dev br0")
	everything(dial(t, serve(t, s.Host, "--link udp --iface br0"), b, b.IPv4))
}

// tun gives a host the interface tun0, and returns its other side.
func tun(t *testing.T, h testhost.Host, address string) *os.File {
	t.Helper()
	var fd int
	h.Do(t, func() { fd = rig.Must(unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0))(t) })
	request := rig.Must(unix.NewIfreq("tun0"))(t)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	rig.Check(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	sh(t, h, "ip link set tun0 up mtu 1420; ip address add "+address+" dev tun0")
	file := os.NewFile(uintptr(fd), "tun0")
	t.Cleanup(func() { rig.Check(t, file.Close()) })
	return file
}

func TestThroughATunnel(t *testing.T) {
	hostA, hostB := testhost.NewHost(t), testhost.NewHost(t)
	near, far := tun(t, hostA, "192.0.2.1/24"), tun(t, hostB, "192.0.2.2/24")
	for from, to := range map[*os.File]*os.File{near: far, far: near} {
		go func() {
			for packet := make([]byte, 2048); ; {
				n, err := from.Read(packet)
				if err != nil {
					return
				}
				_, _ = to.Write(packet[:n]) // A tunnel may lose packets.
			}
		}()
	}
	a, b := serve(t, hostA, "--iface tun0"), serve(t, hostB, "--iface tun0")
	everything(dial(t, a, b, netip.MustParseAddr("192.0.2.2")))
	b.expectZero(t, "drop_icrc")
}
