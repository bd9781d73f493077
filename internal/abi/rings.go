package abi

import (
	"math/bits"
	"sync/atomic"

	"github.com/rxed/rxed/transport/ib"
)

// A RingHeader starts every ring. Indices only grow, and wrap at 2^32; entry i is in slot
// i mod the number of slots. Each side keeps its own index privately and only publishes it here.
type RingHeader struct {
	Tail atomic.Uint32 // Written by the producer, after the entries.
	_    [60]byte
	Head atomic.Uint32 // Written by the consumer, when it no longer needs the entries.
	_    [60]byte
	// State is written by the device: for a send queue the ib.QPState of its QP, and for a CQ
	// 1 once it has overflowed.
	State atomic.Uint32
	// Armed is for CQs. The client sets ArmedAny or ArmedSolicited, and then polls once more.
	// The device clears it and sends one event when it adds an entry of that kind.
	Armed atomic.Uint32
	_     [56]byte
}

// The values of RingHeader.Armed.
const (
	ArmedSolicited = 1
	ArmedAny       = 2
)

// A RingLayout says where a ring is in a mapping: a RingHeader at Offset, and the slots behind it.
type RingLayout struct {
	Offset uint32
	Slots  uint32 // A power of two, or 0 if there is no such ring.
	Stride uint32
}

// A SendEntry is a send work request. In its slot it is followed by Count elements of ib.SGE, or
// with ib.SendInline by Count bytes of data. The slot is free once the request has completed.
type SendEntry struct {
	ID         uint64
	Op         ib.Op
	Flags      ib.SendFlags
	Count      uint16
	Imm        uint32 // As a number: the device puts it in network order.
	RemoteAddr uint64 // For a bind, where the window starts.
	Operand    uint64 // What to add or swap in; for a bind, the window's length.
	Compare    uint64
	RKey       ib.Key // The key of RemoteAddr, the key to invalidate, or a window's next key.
	Dest       uint32 // The ib.QPN on UD, the ib.SRQN on XRC.
	QKey       ib.QKey
	AH         Handle
	Region     ib.Key    // What a window is bound to,
	Access     ib.Access // and with which rights.
}

// A RecvEntry is a receive work request, followed in its slot by Count elements of ib.SGE.
type RecvEntry struct {
	ID    uint64
	Count uint32
	_     [4]byte
}

// A CQEntry is a completion.
type CQEntry struct {
	ID     uint64
	Time   int64 // CLOCK_MONOTONIC, in nanoseconds.
	Length uint32
	Imm    uint32 // Immediate data as a number, or the invalidated key.
	QPN    ib.QPN
	SrcQP  ib.QPN
	Status ib.Status
	Cause  ib.Cause
	Op     ib.CompletionOp
	Flags  ib.CompletionFlags
	_      [4]byte
	// Delivery is where the record with the message's data ends in the delivery log, or 0 if the data is in place.
	Delivery uint64
	_        [16]byte
}

// The sizes of the structures above.
const (
	RingHeaderSize = 192
	SendEntrySize  = 64
	RecvEntrySize  = 16
	CQEntrySize    = 64
	SGESize        = 16
)

// End returns the offset of the first byte after the ring.
func (l RingLayout) End() int { return int(l.Offset) + RingHeaderSize + int(l.Slots)*int(l.Stride) }

// A Ring is a ring in a mapping.
type Ring struct {
	*RingHeader
	Slots  uint32
	stride uint32
	data   []byte
}

// In returns the ring in a mapping that is large enough.
func (l RingLayout) In(mapping []byte) Ring {
	b := mapping[l.Offset:l.End()]
	return Ring{At[RingHeader](b), l.Slots, l.Stride, b[RingHeaderSize:]}
}

// Resized returns the layout that a CQ or an SRQ has after a resize to a valid depth.
func (r *Ring) Resized(depth uint32) RingLayout {
	return RingLayout{Slots: 1 << bits.Len32(depth-1), Stride: r.stride}
}

// Slot returns the bytes of entry i.
func (r *Ring) Slot(i uint32) []byte {
	start := int(i&(r.Slots-1)) * int(r.stride)
	return r.data[start : start+int(r.stride)]
}
