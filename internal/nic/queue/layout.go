// Package queue is the device's end of what it shares with a client: send, receive and completion
// queues in shared memory, and event channels.
//
// The client can write all of a ring at any time. So the indices that count are the ones kept here,
// each field of an entry is read once, and only the copy is checked and used.
package queue

import (
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A bound is a limit on one number of a request.
type bound struct {
	name         string
	value, limit uint32
}

func checkBounds(bounds ...bound) error {
	for _, b := range bounds {
		if b.value > b.limit {
			return abi.Refuse(unix.EINVAL, "%s is %d; ask for at most %d", b.name, b.value, b.limit)
		}
	}
	return nil
}

// ringLayout returns a ring with room for depth entries of the given size, on cache lines.
func ringLayout(offset int, depth, entrySize uint32) abi.RingLayout {
	stride := uint32(1) << bits.Len32(entrySize-1)
	if entrySize > 64 {
		stride = (entrySize + 63) &^ 63
	}
	return abi.RingLayout{Offset: uint32(offset+63) &^ 63, Slots: 1 << bits.Len32(max(depth, 1)-1), Stride: stride}
}

// CQLayout checks the depth of a CQ, and lays out its ring.
func CQLayout(depth uint32) (abi.RingLayout, error) {
	if depth == 0 {
		return abi.RingLayout{}, abi.Refuse(unix.EINVAL, "the CQ's depth is 0; ask for at least 1")
	}
	return ringLayout(0, depth, abi.CQEntrySize), checkBounds(bound{"the CQ's depth", depth, abi.MaxCQDepth})
}

// SRQLayout checks the sizes of an SRQ, and lays out its ring.
func SRQLayout(depth, sges uint32) (abi.RingLayout, error) {
	if depth == 0 {
		return abi.RingLayout{}, abi.Refuse(unix.EINVAL, "max_wr is 0; ask for at least 1")
	}
	err := checkBounds(bound{"max_wr", depth, abi.MaxQueueDepth}, bound{"max_sge", sges, abi.MaxSGE})
	return ringLayout(0, depth, abi.RecvEntrySize+sges*abi.SGESize), err
}

// PairLayout checks the sizes of a QP, and lays out the rings that its type has in one mapping.
func PairLayout(r *abi.QPRequest) (send, recv abi.RingLayout, err error) {
	switch r.Type {
	case ib.XRCTarget:
		return send, recv, nil
	case ib.RC, ib.UC, ib.UD, ib.XRCInitiator:
	default:
		return send, recv, abi.Refuse(unix.EOPNOTSUPP, "there is no QP type %d; use RC, UC, UD or XRC", r.Type)
	}
	if err := checkBounds(
		bound{"max_send_wr", r.SendDepth, abi.MaxQueueDepth}, bound{"max_send_sge", r.SendSGE, abi.MaxSGE},
		bound{"max_inline_data", r.Inline, abi.MaxInline},
	); err != nil {
		return send, recv, err
	}
	send = ringLayout(0, r.SendDepth, abi.SendEntrySize+max(r.SendSGE*abi.SGESize, r.Inline))
	if r.SRQ != 0 || r.Type == ib.XRCInitiator {
		return send, recv, nil
	}
	recv = ringLayout(send.End(), r.RecvDepth, abi.RecvEntrySize+r.RecvSGE*abi.SGESize)
	return send, recv, checkBounds(bound{"max_recv_wr", r.RecvDepth, abi.MaxQueueDepth}, bound{"max_recv_sge", r.RecvSGE, abi.MaxSGE})
}
