package doctor

import (
	"cmp"
	"errors"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/privilege"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/version"
)

const softRoCEModule = "/sys/module/rdma_rxe"

// probeAFXDP needs no privilege to tell whether the kernel knows the family.
func probeAFXDP() bool {
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = unix.Close(fd)
	}
	return !errors.Is(err, unix.EAFNOSUPPORT)
}

func checkKernel(v kernel.Version, hasAFXDP bool) Finding {
	switch {
	case v.Before(5, 7):
		return Fail.because("%v is too old for either link", v).remedy("upgrade to Linux 6.6 or later")
	case v.Before(5, 9):
		return Warn.because("%v cannot attach XDP through a bpf_link", v).remedy("upgrade to Linux 6.6 or later")
	case !hasAFXDP:
		return Warn.because("%v offers no AF_XDP, so rxed takes the UDP link", v).remedy("use a kernel with CONFIG_XDP_SOCKETS, and allow AF_XDP in any sandbox")
	case v.Before(6, 6):
		return Warn.because("%v has no multi-buffer AF_XDP, so with XDP the path MTU is at most 2048", v).remedy("upgrade to Linux 6.6 or later, or use --link udp")
	}
	return OK.because("%v, with multi-buffer AF_XDP", v)
}

func (e *examination) checkDaemon(socket string) Finding {
	socket = dial.Find(socket)
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err == nil {
		defer conn.Close()
		err = e.askDaemon(conn)
	}
	switch {
	case err == nil:
		return checkVersion(e.devices[0].Version, version.String(), socket, len(e.devices))
	case errors.Is(err, dial.ErrNoDaemon):
		return Warn.because("none listens at %s", socket).remedy("start it (systemctl start rxed, or rxed --iface NAME), or name its socket with --socket")
	case errors.Is(err, unix.EACCES):
		return Fail.because("this user may not use %s", socket).remedy("start rxed with --group GROUP, join that (usermod -aG GROUP USER) and log in again")
	}
	return Fail.because("%v", err).remedy("read its log (journalctl -u rxed), and restart it")
}

func (e *examination) askDaemon(conn *abi.Conn) (err error) {
	e.devices, err = report.Devices(conn)
	if err != nil {
		return err
	}
	if len(e.devices) == 0 {
		return errors.New("rxed lists no device")
	}
	all, err := report.AllStats(conn)
	e.counters = map[string]map[string]uint64{}
	for _, stats := range all {
		e.counters[stats.Device] = stats.Counters
	}
	return err
}

func checkVersion(running, installed, socket string, devices int) Finding {
	if running != installed {
		return Warn.because("%s answers at %s, and this rxe is %s", cmp.Or(running, "an older rxed"), socket, installed).
			remedy("after an upgrade, restart it (systemctl restart rxed), which ends every RDMA connection")
	}
	return OK.because("%s answers at %s; devices: %d", running, socket, devices)
}

func (e *examination) checkPrivileges(interfaces []string) Finding {
	missing := privilege.ToStart().Missing()
	switch {
	case len(missing) == 0:
		return OK.because("this user has %v", privilege.ToStart())
	case len(e.devices) > 0 && !slices.ContainsFunc(interfaces, func(name string) bool { return !e.serves(name) }):
		return OK.because("rxed is running, and its clients need none")
	}
	return Warn.because("this user lacks %v, so rxed takes the UDP link", missing).remedy("for XDP, run it as root or through its systemd unit")
}

// checkBuffers looks at what limits the UDP link's sockets.
func checkBuffers() Finding {
	const usual, advised = 208 << 10, 4 << 20
	fd, _, err := netif.BindUDP(link.Address{IP: netip.IPv4Unspecified()}, 0, netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_RCVBUF, Value: advised})
	if err != nil {
		return Fail.because("cannot open a UDP socket: %v", err).remedy("allow UDP sockets in any sandbox")
	}
	defer unix.Close(fd)
	doubled, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF) // It cannot fail for this option.
	if doubled/2 < usual {
		return Warn.because("a socket may hold %d KiB, less than Linux's default, so the UDP link loses packets", doubled/2>>10).
			remedy("sysctl net.core.rmem_max=%d net.core.wmem_max=%[1]d", advised)
	}
	return OK.because("a socket of the UDP link holds %d KiB", doubled/2>>10)
}

func checkSoftRoCE(module string) Finding {
	if _, err := os.Stat(module); err == nil {
		return Warn.because("Soft-RoCE is loaded, and wants UDP port 4791 too").remedy("unload it (modprobe -r rdma_rxe)")
	}
	return OK.because("Soft-RoCE is not loaded")
}
