package abi

import (
	"sync/atomic"

	"github.com/rxed/rxed/transport/ib"
)

// The calls that make copies of registered memory cheaper. They follow AttachMemory, and need a daemon
// that has FeatureCopies.
var (
	// OfferGuard lets the daemon reach the client by its pid, with process_vm_readv and process_vm_writev.
	// It fails with EACCES where the user or the capabilities rule those out. After EPERM, the client may
	// name the daemon to Yama and try again.
	OfferGuard = define[GuardRequest, Empty](30, "OfferGuard")
	// OpenDeliveries takes a memfd of DeliveryMemorySize bytes, sealed against shrinking: a delivery log, which
	// the device uses from then on.
	OpenDeliveries = define[Empty, Empty](31, "OpenDeliveries")
	// Pause keeps the device away from the client's memory, or ends that. A fork locks the memory, and
	// a worker that reached for it would wait, with all its other clients.
	Pause = define[PauseRequest, Empty](32, "Pause")
)

// FeatureCopies in an OpenReply says that the daemon has the calls above and knows SendCopied and SendStaged.
const FeatureCopies = 1

// GuardRequest names a page that the client has mapped, writable, at a random address. The device starts
// each copy there, so that none reaches another program with the same pid.
type GuardRequest struct {
	Addr  uint64
	Value uint64 // Its first word, which is random too. The second is the device's to overwrite.
}

// PauseRequest starts or ends a pause.
type PauseRequest struct {
	Paused bool
	_      [3]byte
}

// AccessAliased in an MRRequest says that the bytes are those of an allocated region too. The device reaches
// that without regard to the delivery log, so messages for this region must not wait there.
const AccessAliased ib.Access = 1 << 19

// TailSize is how much of a message's end is written after the rest, for programs that spin on it.
const TailSize = 8

// SendCopied goes with ib.SendInline. It says that the data is the client's copy of one ib.SGE, whose
// address is in Operand and whose key is in Region. The device checks those as if it had read them.
const SendCopied ib.SendFlags = 1 << 7

// SendStaged says that the client may copy the request's data to its lanes, in one piece, even after it has
// published the request. It then stores 1 plus the copy's offset in the lanes in Compare, which was 0.
const SendStaged ib.SendFlags = 1 << 6

// StagedAt returns the Compare of the request in a slot.
func StagedAt(slot []byte) *atomic.Uint64 { return At[atomic.Uint64](slot[32:]) }

// The lanes follow the delivery log in its memory. How it uses them is up to the client.
const (
	Lanes       = 8
	LaneSize    = 1 << 20
	LanesOffset = DeliveryHeaderSize + DeliveryLogSize + MaxDelivery
)

// A delivery log holds received messages that have yet to be copied to their buffers: a DeliveryHeader,
// and DeliveryLogSize bytes of records. A record is a Delivery and its data, padded to a multiple of
// DeliverySize. Positions count bytes and only grow. A record that starts near the end runs on into spare bytes.
//
// The client carries out the records, in order: before it shows a completion that names one, and after it
// has destroyed or reset anything. The device does so before it reaches into the client's memory itself.
const (
	DeliveryHeaderSize = 128
	DeliverySize       = 16
	DeliveryLogSize    = 256 << 10
	MaxDelivery        = 16 << 10
	DeliveryMemorySize = LanesOffset + Lanes*LaneSize
)

// A DeliveryHeader starts a delivery log.
type DeliveryHeader struct {
	Tail atomic.Uint64 // Written by the device, after the records.
	_    [56]byte
	// Head is the first record not carried out. Whoever carries out some first adds its own bit, by
	// compare-and-swap, to a Head that has neither.
	Head atomic.Uint64
	_    [56]byte
}

// The bits of DeliveryHeader.Head.
const (
	ClientDelivers = 1
	DeviceDelivers = 2
)

// A Delivery says where the data behind it goes.
type Delivery struct{ Addr, Length uint64 }

// A DeliveryLog is a delivery log in a mapping.
type DeliveryLog struct {
	*DeliveryHeader
	records []byte
}

// DeliveryLogIn returns the log in a mapping of DeliveryMemorySize bytes.
func DeliveryLogIn(mapping []byte) DeliveryLog {
	return DeliveryLog{At[DeliveryHeader](mapping), mapping[DeliveryHeaderSize:LanesOffset]}
}

// Put starts a record at a position, and returns as Record does.
func (l *DeliveryLog) Put(at uint64, d Delivery) (data []byte, next uint64) {
	*At[Delivery](l.records[at%DeliveryLogSize:]) = d
	return l.data(at, d.Length)
}

// Record returns the record at a position that is a multiple of DeliverySize, and the position of the next.
func (l *DeliveryLog) Record(at uint64) (addr uint64, data []byte, next uint64) {
	d := *At[Delivery](l.records[at%DeliveryLogSize:])
	data, next = l.data(at, min(d.Length, MaxDelivery))
	return d.Addr, data, next
}

func (l *DeliveryLog) data(at, length uint64) (data []byte, next uint64) {
	return l.records[at%DeliveryLogSize+DeliverySize:][:length], at + DeliverySize + (length+DeliverySize-1)&^(DeliverySize-1)
}
