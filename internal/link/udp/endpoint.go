package udp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// An endpoint is the sockets of one address, by shard.
//
// A device with one worker sends from port 4791, and puts packets for any QPs into one train. A
// receiver gives all that comes from that port to one of its workers, which passes it on in order.
// Several workers each send from a port of their own, and mix only ACKs. Their trains, like the packets
// of other RoCE devices, go straight to the worker that owns the QP.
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
		s, err = openSocket(a, 0)
		if err == nil {
			e.senders = append(e.senders, s)
		}
	}
	if err != nil {
		return e, fmt.Errorf("open a UDP socket on %v: %w; it needs Linux 5.7 or later, and room for more open files", a.IP, err)
	}
	return e, nil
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

// steer has the kernel choose among the sockets of an address as [link.ShardOf] would.
func steer(sockets []*socket) error {
	const networkHeader = 1<<32 - 0x100000 // SKF_NET_OFF. Other offsets count from the BTH.
	const byFlowHash = math.MaxUint32
	steps, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: networkHeader + uint32(ipSize(sockets[0].address)), Size: 2},
		bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: wire.Port, SkipTrue: 1},
		bpf.RetConstant{Val: byFlowHash},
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
