package netif

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

const (
	// discardPort takes datagrams that are sent only for what the network does with them (RFC 863).
	discardPort = 9
	// usualMTU is what most paths carry. Only larger packets are worth a probe.
	usualMTU = 1500
	// probeTime is how long a probe waits for an ICMP error.
	probeTime = 50 * time.Millisecond
	// maxProbes bounds the narrowings of one path.
	maxProbes = 4
)

// withProbe calls f with a socket that is connected to the discard port at the end of a path.
func (h *Host) withProbe(p path, f func(fd int) error) error {
	return h.Do(func() error {
		unfragmented := SocketOption{unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO}
		if p.dst.Is4() {
			unfragmented = SocketOption{unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO}
		}
		fd, _, err := BindUDP(p.src, 0, unfragmented)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if err := unix.Connect(fd, sockaddr(p.dst, p.src.Interface, discardPort)); err != nil {
			return err
		}
		return f(fd)
	})
}

// nudge is [Host.solicit] without privilege: it gives the kernel a packet for the neighbour.
func (h *Host) nudge(p path) error {
	return h.withProbe(p, func(fd int) error { return unix.Send(fd, nil, unix.MSG_DONTWAIT) })
}

// discoverMTU sends a packet as large as RoCE would along a path, so that a router with a narrower link
// says so, and the kernel's route has that MTU before a QP needs it (RFC 1191, RFC 8201).
func (h *Host) discoverMTU(p path) error {
	level, option, headers := unix.IPPROTO_IPV6, unix.IPV6_MTU, 48
	if p.dst.Is4() {
		level, option, headers = unix.IPPROTO_IP, unix.IP_MTU, 28
	}
	return h.withProbe(p, func(fd int) error {
		for range maxProbes {
			mtu, err := unix.GetsockoptInt(fd, level, option)
			size := int(link.PathMTU(mtu)) + link.MaxOverhead
			if err != nil || size <= usualMTU {
				return err
			}
			if err := unix.Send(fd, make([]byte, size-headers), unix.MSG_DONTWAIT); err != nil {
				return err
			}
			_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd)}}, int(probeTime.Milliseconds()))
			answer, answerErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
			if unix.Errno(answer) != unix.EMSGSIZE {
				return errors.Join(err, answerErr)
			}
		}
		return nil
	})
}
