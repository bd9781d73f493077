package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// Config is what a QP is given by the device around it.
type Config struct {
	Type      ib.QPType
	QPN       ib.QPN
	SignalAll bool // Every send request makes a completion.

	Send   SendQueue    // Nil for an XRC target.
	Recv   ReceiveQueue // Nil for either end of XRC.
	Shared bool         // Recv is an SRQ, which the QP's failure does not flush.
	Memory Memory
	// RecvMemory is where the keys of receives lead, if not to Memory: an SRQ may be in another
	// protection domain.
	RecvMemory Memory

	// FindSRQ gives an XRC target the SRQ that a request names and the memory of its protection
	// domain, or the reason why it may not be used.
	FindSRQ func(ib.SRQN) (ReceiveQueue, Memory, ib.Cause)
	// PortMTU bounds the size of a datagram.
	PortMTU func() ib.MTU

	// Recovery lends the buffers for recovering from loss selectively, and turns on probes and
	// congestion control. Without it a reliable QP only goes back N, has a constant window, and asks
	// for each READ at once.
	Recovery *Pool

	Observer Observer
	Counters *Counters // QPs with one owner may share them.
}

// An Observer hears what happens to a QP. Its methods must not call the QP.
type Observer interface {
	// StateChanged comes before the completions that the change causes.
	StateChanged(ib.QPState)
	// Event reports an asynchronous event.
	Event(ib.EventType, ib.Cause)
	// Unanswered reports an ACK timeout, which may mean that the path has changed.
	Unanswered()
}

// A SendQueue is where a requester gets its work.
type SendQueue interface {
	// Next copies the oldest request not yet taken into r, reusing r's slices, and reports
	// whether there was one.
	Next(r *SendRequest) bool
	// Retire frees the n oldest requests taken. Only the last of them can have a completion.
	Retire(n int, c *Completion)
}

// A ReceiveQueue is where a responder gets its buffers.
type ReceiveQueue interface {
	// Next takes the oldest receive like [SendQueue.Next].
	Next(r *ReceiveRequest) bool
	// Complete reports the end of a receive that was taken.
	Complete(c *Completion)
}

// Memory is all that a QP can reach by keys. Each method checks key, range and right for itself,
// since a key may be revoked at any moment, and reports whether it succeeded.
type Memory interface {
	// Allows only checks. A need of 0 stands for local reading.
	Allows(key ib.Key, addr uint64, length uint32, need ib.Access) bool
	// Load fills dst. The message goes on for another ahead bytes, which may be read early.
	Load(dst []byte, key ib.Key, addr uint64, need ib.Access, ahead uint32) bool
	// Store writes src. If more of the message follows it may put that off, and report a failure
	// from a later Store. Otherwise all is written on return, the end of src last.
	Store(src []byte, key ib.Key, addr uint64, need ib.Access, more bool) bool
	// CompareSwap and FetchAdd act on a 64-bit word in host order and return its former value.
	CompareSwap(key ib.Key, addr, compare, swap uint64) (uint64, bool)
	FetchAdd(key ib.Key, addr, add uint64) (uint64, bool)
	// Bind binds the memory window that a request describes.
	Bind(r *SendRequest) bool
	// Invalidate revokes the key of a memory window.
	Invalidate(key ib.Key) bool
}

// RunMemory is [Memory] that moves the payloads of a run for one call. A QP uses these methods of any
// Memory that has them.
type RunMemory interface {
	Memory
	// Lend returns all the bytes that a key opens, and the address of the first. They stay readable
	// until the run has been encoded. If it returns none, the QP calls Load.
	Lend(key ib.Key, need ib.Access) (addr uint64, bytes []byte)
	// Place stores payloads, none of them empty, one after another from addr on. The first packet of a
	// WRITE starts anew, at the address and key that it names. A message's end is written last.
	// Place returns how many payloads it has stored.
	Place(run []wire.Packet, key ib.Key, addr uint64, need ib.Access) int
}

// A SendRequest is a work request of the send queue.
type SendRequest struct {
	ID        uint64
	Op        ib.Op
	Flags     ib.SendFlags
	Malformed bool // The queue could not read it. It fails when its turn comes.

	SGEs   []ib.SGE
	Inline []byte // The data, with ib.SendInline.

	RemoteAddr uint64
	RKey       ib.Key // The key of RemoteAddr, the key to invalidate, or a window's next key.
	Imm        uint32
	Operand    uint64 // What to add or swap in.
	Compare    uint64

	SRQ ib.SRQN // XRC

	DestQP ib.QPN // UD
	QKey   ib.QKey

	Window Window // What to bind.
}

// A Window is the range and rights that a bind gives to a memory window.
type Window struct {
	Region       ib.Key
	Addr, Length uint64
	Access       ib.Access
}

// A ReceiveRequest is a work request of a receive queue.
type ReceiveRequest struct {
	ID        uint64
	SGEs      []ib.SGE
	Malformed bool // The queue could not read it. It fails when a message needs it.
}

// A Completion reports the end of a work request. ID, Status, Op and QPN are always valid.
type Completion struct {
	ID     uint64
	Length uint32
	Imm    uint32 // Immediate data, or the invalidated key.
	QPN    ib.QPN
	SrcQP  ib.QPN // The sender's QP; on XRC, the number of the SRQ.
	Status ib.Status
	Cause  ib.Cause
	Op     ib.CompletionOp
	Flags  ib.CompletionFlags
}
