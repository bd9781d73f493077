package bench

import (
	"net"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/verbs"
)

// fitRoute lowers a path MTU to what the route of a TCP connection carries, if that has the same source
// as the QPs will.
func fitRoute(mtu verbs.MTU, source netip.Addr, stream net.Conn) verbs.MTU {
	const overhead, least = 88, 256 // IPv6, UDP, the longest transport headers and the ICRC.
	tcp, ok := stream.(*net.TCPConn)
	if !ok || tcp.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("") != source {
		return mtu
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return mtu
	}
	_ = raw.Control(func(fd uintptr) { // A connection that has closed fails at its next use.
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		for err == nil && mtu > least && uint32(mtu)+overhead > info.Pmtu {
			mtu /= 2
		}
	})
	return mtu
}
