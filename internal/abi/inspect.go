package abi

import "github.com/rxed/rxed/transport/ib"

// The calls behind rxe capture and rxe fault. They reach beyond the caller's own objects, so they
// are for root and for the daemon's own user, except that anyone may fail a QP of their own.
var (
	// Capture returns a stream socket that gets a CaptureHeader and the bytes of each frame that
	// the device sends or receives, until the object is destroyed.
	Capture = define[Empty, Object](26, "Capture")
	// SetFaults replaces what the device does to the frames that it receives, but for those of peers
	// that have faults of their own. A perfect network ends theirs too.
	SetFaults   = define[Faults, Empty](27, "SetFaults")
	QueryFaults = define[Empty, Faults](28, "QueryFaults")
	FailQP      = define[FailRequest, Empty](29, "FailQP")
	// SetPeerFaults gives one peer's frames faults of their own, or with a perfect network ends those.
	SetPeerFaults = define[PeerFaults, Empty](56, "SetPeerFaults")
	// QueryPeerFaults returns the faults of the next peer in the order of addresses, or zeros after the last.
	QueryPeerFaults = define[PeerCursor, PeerFaults](57, "QueryPeerFaults")
)

// A CaptureHeader comes before each captured frame.
type CaptureHeader struct {
	Time   int64  // Since 1970, in nanoseconds.
	Length uint32 // Of the frame.
	Missed uint32 // How many frames found no room just before this one.
}

// CaptureHeaderSize is the size of a CaptureHeader.
const CaptureHeaderSize = 16

// Faults describes a bad network. The zero value is a perfect one.
type Faults struct {
	Seed  uint64
	Delay int64 // In nanoseconds.
	// The chance for each frame, out of FaultScale.
	Loss, Duplicate, Reorder uint32
	_                        [4]byte
}

// None reports whether the network is perfect.
func (f Faults) None() bool { return f == Faults{Seed: f.Seed} }

// PeerFaults describes a bad path from one address.
type PeerFaults struct {
	Peer   GID
	Faults Faults
}

// A PeerCursor is a place in the list of peers. Zeros come before the first.
type PeerCursor struct{ After GID }

// MaxFaultPeers is how many peers of a device may have faults of their own.
const MaxFaultPeers = 256

// FaultScale is the chance that stands for always.
const FaultScale = 1_000_000

// FailRequest names a QP of the open device.
type FailRequest struct {
	QPN         ib.QPN
	Undelivered bool // The client could not copy a message to its buffer. Otherwise the failure is injected.
	_           [3]byte
}
