package abi

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/rxed/rxed/transport/ib"
)

// The calls of the control socket, with the descriptors that travel with them.
var (
	// Hello comes first. The three calls after it need no open device.
	Hello       = define[HelloRequest, HelloReply](1, "Hello")
	QueryDevice = define[DeviceRequest, DeviceReply](2, "QueryDevice")
	// Report returns a memfd that holds JSON.
	Report = define[ReportRequest, Empty](3, "Report")
	// Open binds the connection to a device. It returns the connection's own event channel, the
	// workers' status, the doorbells, and then one eventfd for each worker.
	Open = define[DeviceRequest, OpenReply](4, "Open")
	// Destroy ends any object. It fails with EBUSY while another one uses it.
	Destroy = define[Object, Empty](5, "Destroy")
	// CreateChannel returns a socket that events arrive on.
	CreateChannel = define[Empty, Object](6, "CreateChannel")
	AllocPD       = define[Empty, Object](7, "AllocPD")
	// AttachMemory takes the client's /proc/self/mem, through which registered regions are reached.
	AttachMemory = define[Empty, Empty](8, "AttachMemory")
	// RegisterMR takes a memfd that is sealed against shrinking if the region is an allocated one.
	RegisterMR   = define[MRRequest, KeyReply](9, "RegisterMR")
	ReregisterMR = define[ReregisterRequest, KeyReply](10, "ReregisterMR")
	AllocMW      = define[MWRequest, KeyReply](11, "AllocMW")
	// CreateCQ returns the ring's memory, and ResizeCQ takes it. The client does not poll during a resize.
	CreateCQ = define[CQRequest, QueueReply](12, "CreateCQ")
	ResizeCQ = define[ResizeRequest, QueueReply](13, "ResizeCQ")
	// CreateQP returns the memory of the two rings, except for an XRC target.
	CreateQP = define[QPRequest, QPReply](14, "CreateQP")
	ModifyQP = define[ModifyRequest, Empty](15, "ModifyQP")
	QueryQP  = define[Object, QPAttr](16, "QueryQP")
	// CreateSRQ returns the ring's memory, and ResizeSRQ takes it. The client does not post during a resize.
	CreateSRQ = define[SRQRequest, QueueReply](17, "CreateSRQ")
	ResizeSRQ = define[ResizeRequest, QueueReply](18, "ResizeSRQ")
	ArmSRQ    = define[SRQLimit, Empty](19, "ArmSRQ")
	QuerySRQ  = define[Object, SRQLimit](20, "QuerySRQ")
	CreateAH  = define[AHRequest, Object](21, "CreateAH")
	// OpenXRCD takes the file that names the domain, or none for a private domain.
	OpenXRCD = define[XRCDRequest, Object](22, "OpenXRCD")
	// OpenQP gives another handle to an XRC target, which lives until the last one is destroyed.
	OpenQP          = define[OpenQPRequest, Object](23, "OpenQP")
	AttachMulticast = define[MulticastRequest, Empty](24, "AttachMulticast")
	DetachMulticast = define[MulticastRequest, Empty](25, "DetachMulticast")
)

// A Handle names an object of one connection. Handles start at 1 and are not used twice.
type Handle uint32

// A Name is a string that is padded with zero bytes.
type Name [32]byte

// NameOf cuts s to fit.
func NameOf(s string) (n Name) {
	copy(n[:len(n)-1], s)
	return n
}

func (n Name) String() string { return string(bytes.TrimRight(n[:], "\x00")) }

// A GID is an IPv6 address, or an IPv4 address in its mapped form. All zeros is none.
type GID [16]byte

// GIDOf returns the GID of an address.
func GIDOf(a netip.Addr) GID { return a.As16() }

// Addr is the reverse of GIDOf.
func (g GID) Addr() netip.Addr {
	if g == (GID{}) {
		return netip.Addr{}
	}
	return netip.AddrFrom16(g).Unmap()
}

// Empty is a message without fields.
type Empty struct{}

// Object is a message that names one object.
type Object struct{ Handle Handle }

// HelloRequest states the client's version.
type HelloRequest struct{ Version uint32 }

// HelloReply says how many devices the daemon serves.
type HelloReply struct{ Devices uint32 }

// DeviceRequest names a device, counting from 0.
type DeviceRequest struct{ Index uint32 }

// DeviceReply describes a device and its one port.
type DeviceReply struct {
	Name      Name
	Interface Name
	GUID      uint64
	Workers   uint32
	MTU       ib.MTU // The largest path MTU that the link carries.
	Up        bool
	Loopback  bool
	_         [6]byte
	GIDs      [MaxGIDs]GIDEntry
}

// A GIDEntry is a slot of the GID table.
type GIDEntry struct {
	GID       GID
	Interface uint32 // The index of the kernel interface that has the address.
	VLAN      uint32
}

// A ReportKind selects a listing.
type ReportKind uint32

// The listings.
const (
	ReportDevices ReportKind = iota
	ReportQPs
	ReportStats
)

// ReportRequest asks for a listing of all devices.
type ReportRequest struct{ Kind ReportKind }

// OpenReply gives the number of WorkerStatus and Doorbell structures in their mappings.
type OpenReply struct {
	Workers  uint32
	Features uint32 // What the daemon has beyond the first release: FeatureCopies.
}

// MRRequest describes a memory region.
type MRRequest struct {
	Addr   uint64 // Where it is in the client, or in the memfd.
	Length uint64
	IOVA   uint64 // The address that work requests use for its first byte.
	PD     Handle
	Access ib.Access
}

// ReregisterRequest gives a region new properties. An allocated region keeps its
// memory, so Addr stays an offset into it.
type ReregisterRequest struct {
	Region  MRRequest
	MR      Handle
	KeepKey bool // As hardware does, which programs rely on. Otherwise it gets a new one.
	_       [3]byte
}

// KeyReply names a region or window and gives its key, which is both L_Key and R_Key.
type KeyReply struct {
	Handle Handle
	Key    ib.Key
}

// MWRequest asks for a memory window of type 1 or 2.
type MWRequest struct {
	PD   Handle
	Type uint32
}

// CQRequest asks for a completion queue.
type CQRequest struct {
	Depth   uint32
	Channel Handle // Where its events go; 0 is the connection's own channel.
}

// ResizeRequest gives a CQ or an SRQ a new ring, to which its entries and indices move.
//
// The ring is at offset 0, with the old stride and the depth rounded up to a power of two. It is in a
// memfd of exactly its size, sealed against shrinking, which the client has mapped and passes.
// If the client passes none, or the daemon is too old to take one, the reply brings the ring's memory.
type ResizeRequest struct {
	Handle Handle
	Depth  uint32
}

// QueueReply describes a CQ or an SRQ.
type QueueReply struct {
	Handle Handle
	Ring   RingLayout
	Number ib.SRQN // Of an XRC SRQ.
}

// QPRequest asks for a queue pair.
type QPRequest struct {
	PD, SendCQ, RecvCQ, SRQ, XRCD Handle

	SendDepth, RecvDepth uint32
	SendSGE, RecvSGE     uint32
	Inline               uint32

	Type      ib.QPType
	SignalAll bool
	_         [2]byte
}

// QPReply describes a new queue pair. It has the numbers of elements and inline bytes asked for.
type QPReply struct {
	Handle     Handle
	QPN        ib.QPN
	Worker     uint32
	Doorbell   uint32
	Send, Recv RingLayout
}

// A Path leads to a peer.
type Path struct {
	Dest         GID
	FlowLabel    uint32
	SourceIndex  uint8 // Into the GID table.
	HopLimit     uint8
	TrafficClass uint8
	ServiceLevel uint8
}

// QPAttr holds the attributes of a queue pair.
type QPAttr struct {
	Path          Path
	Access        ib.Access
	MTU           ib.MTU
	DestQP        ib.QPN
	SendPSN       ib.PSN
	RecvPSN       ib.PSN
	QKey          ib.QKey
	PKeyIndex     uint16
	Port          uint8
	State         ib.QPState
	CurrentState  ib.QPState
	Timeout       uint8
	RetryCount    uint8
	RNRRetry      uint8
	MinRNRTimer   uint8
	MaxReads      uint8
	MaxPeerReads  uint8
	NotifyDrained bool
	Draining      bool     // Only reported.
	Cause         ib.Cause // Only reported: why the QP last failed.
	_             [2]byte
}

// ModifyRequest sets the attributes that Mask names.
type ModifyRequest struct {
	QP   Handle
	Mask ib.AttrMask
	Attr QPAttr
}

// SRQRequest asks for a shared receive queue. With XRCD and CQ it is one for XRC.
type SRQRequest struct {
	PD, XRCD, CQ Handle
	Depth, SGE   uint32
}

// SRQLimit is the number of receives below which an SRQ raises its event once. 0 disarms it.
type SRQLimit struct {
	SRQ   Handle
	Limit uint32
}

// AHRequest asks for an address handle.
type AHRequest struct {
	PD   Handle
	Path Path
}

// XRCDRequest opens an XRC domain, with the meaning of O_CREAT and O_EXCL.
type XRCDRequest struct {
	Create, Exclusive bool
	_                 [2]byte
}

// OpenQPRequest names an XRC target.
type OpenQPRequest struct {
	XRCD Handle
	QPN  ib.QPN
}

// MulticastRequest names a UD queue pair and a group.
type MulticastRequest struct {
	QP    Handle
	Group GID
}

// An EventKind is the first byte of every message on an event channel.
type EventKind uint8

// The kinds of event.
const (
	EventCompletion EventKind = iota + 1 // An armed CQ has a new entry.
	EventAsync
)

// An Event is one message on an event channel. The end of the stream means that the daemon is gone.
type Event struct {
	Kind   EventKind
	Type   ib.EventType
	Cause  ib.Cause
	_      [1]byte
	Handle Handle // 0 for events of the device.
}

// ParseEvent is Decode for the head of any message on an event channel, without allocating.
func ParseEvent(b []byte) Event {
	var raw [8]byte
	copy(raw[:], b)
	return Event{Kind: EventKind(raw[0]), Type: ib.EventType(raw[1]), Cause: ib.Cause(raw[2]), Handle: Handle(binary.NativeEndian.Uint32(raw[4:]))}
}
