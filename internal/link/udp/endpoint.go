package udp

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// Senders have ports from senderPorts up to flowPorts.
const senderPorts, flowPorts = 0x8000, 0xc000

// An endpoint is the sockets of one address, by shard.
//
// A train may have packets for any QPs, as a sender makes it or as GRO merges it. For a QP's packets to stay
// in order, all from one source port must go to one worker, which passes them on to their owners. That
// worker is the port modulo the number of workers. Sender i has a port that is i modulo our number, and takes
// the packets for the QPs that shard i would own. So between equal numbers of workers nothing is passed on.
//
// Other RoCE devices give each connection a port from flowPorts up. Their packets go straight to the owner.
type endpoint struct {
	address            link.Address
	receivers, senders []*socket
}

func (e *endpoint) all() []*socket { return slices.Concat(e.receivers, e.senders) }

// openEndpoint also returns the sockets that it made before an error.
func (l *Link) openEndpoint(a link.Address) (*endpoint, error) {
	e := &endpoint{address: a}
	err := l.openReceivers(e)
	if errors.Is(err, unix.EADDRINUSE) {
		return e, fmt.Errorf("bind UDP port %d of %v: %w: %s", wire.Port, a.IP, err, netif.FreeThePort)
	}
	if len(l.ports) == 1 {
		e.senders = e.receivers
	}
	for err == nil && len(e.senders) < len(l.ports) {
		var s *socket
		s, err = openSender(a, len(e.senders), len(l.ports))
		if err == nil {
			e.senders = append(e.senders, s)
		}
	}
	if err != nil {
		return e, fmt.Errorf("open a UDP socket on %v: %w; it needs Linux 5.7 or later, and room for more open files", a.IP, err)
	}
	return e, nil
}

// openSender returns a socket with a free port that is i modulo n.
func openSender(a link.Address, i, n int) (s *socket, err error) {
	const tries = 100
	for range tries {
		port := (senderPorts+n+rand.IntN(flowPorts-senderPorts-2*n))/n*n + i
		s, err = openSocket(a, uint16(port), netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_RCVBUF, Value: 0}) // No one reads it.
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return s, err
}

func (l *Link) openReceivers(e *endpoint) error {
	sharePort := netif.SocketOption{Level: unix.SOL_SOCKET, Name: unix.SO_REUSEPORT, Value: 1}
	// The first socket offers to share the port only once it has it, so as never to join another daemon.
	var options []netif.SocketOption
	for _, p := range l.ports {
		s, err := openSocket(e.address, wire.Port, options...)
		if err != nil {
			return err
		}
		e.receivers, options = append(e.receivers, s), []netif.SocketOption{sharePort}
		l.buffer, err = unix.GetsockoptInt(s.fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		err = cmp.Or(err, p.watch(s))
		if err != nil || len(l.ports) == 1 {
			return err
		}
		if err := sharePort.Set(s.fd); err != nil {
			return err
		}
	}
	return steer(e.receivers)
}

// steer has the kernel choose among the sockets of an address, by source port or as [link.ShardOf] would.
func steer(sockets []*socket) error {
	const networkHeader = 1<<32 - 0x100000 // SKF_NET_OFF. Other offsets count from the BTH.
	steps, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: networkHeader + uint32(ipSize(sockets[0].address)), Size: 2},
		bpf.JumpIf{Cond: bpf.JumpLessThan, Val: flowPorts, SkipTrue: 4},
		bpf.LoadAbsolute{Off: 4, Size: 4},
		bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: ib.Mask24},
		bpf.JumpIf{Cond: bpf.JumpGreaterThan, Val: uint32(link.ManagementQPN), SkipTrue: 1},
		bpf.RetConstant{Val: 0},
		bpf.ALUOpConstant{Op: bpf.ALUOpMod, Val: uint32(len(sockets))},
		bpf.RetA{},
	})
	if err != nil {
		return err
	}
	var filter []unix.SockFilter
	for _, s := range steps {
		filter = append(filter, unix.SockFilter{Code: s.Op, Jt: s.Jt, Jf: s.Jf, K: s.K})
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	return unix.SetsockoptSockFprog(sockets[0].fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &program)
}
