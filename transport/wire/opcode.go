// Package wire reads and writes RoCEv2 frames.
//
// A frame is an envelope (Ethernet, an optional VLAN tag, IPv4 or IPv6, UDP), a packet (the Base
// Transport Header, extension headers, payload and pad) and the ICRC. [Envelope.Open] checks a
// frame and [Packet.Decode] reads its packet; [Packet.Encode] and [Route.Seal] go the other way.
// Nothing allocates, and no input causes a panic.
package wire

import "fmt"

// An Opcode is the first byte of a packet: a [Service] in the top three bits, over an operation.
type Opcode uint8

// A Service is the transport part of an opcode.
type Service uint8

// The services.
const (
	RC  Service = 0x00
	UC  Service = 0x20
	UD  Service = 0x60
	XRC Service = 0xa0
)

// The operations, which are also the opcodes of RC. [Opcode.On] gives those of other services.
const (
	SendFirst Opcode = iota
	SendMiddle
	SendLast
	SendLastImm
	SendOnly
	SendOnlyImm
	WriteFirst
	WriteMiddle
	WriteLast
	WriteLastImm
	WriteOnly
	WriteOnlyImm
	ReadRequest
	ReadResponseFirst
	ReadResponseMiddle
	ReadResponseLast
	ReadResponseOnly
	Acknowledge
	AtomicAcknowledge
	CompareSwap
	FetchAdd
	_
	SendLastInvalidate
	SendOnlyInvalidate

	AtomicWrite Opcode = 0x1d

	// CNP is the congestion notification packet. It belongs to no service.
	CNP Opcode = 0x81
)

const operationMask = 0x1f

// On returns the opcode of the same operation on another service.
func (o Opcode) On(s Service) Opcode { return o&operationMask | Opcode(s) }

// Service returns the transport that the opcode belongs to.
func (o Opcode) Service() Service { return Service(o &^ operationMask) }

// Is reports whether the opcode has any of the traits. An undefined opcode has none.
func (o Opcode) Is(t Traits) bool { return opcodes[o].traits&t != 0 }

// HeaderSize returns the size of the BTH and the extension headers that the opcode calls for.
func (o Opcode) HeaderSize() int { return int(opcodes[o].headerSize) }

func (o Opcode) String() string {
	if name := opcodeNames[o]; name != "" {
		return name
	}
	return fmt.Sprintf("opcode %#02x", uint8(o))
}

// Traits describe an opcode.
type Traits uint32

// The traits.
const (
	Send       Traits = 1 << iota // Part of a SEND.
	Write                         // Part of an RDMA WRITE.
	Read                          // A READ request.
	Atomic                        // A compare-and-swap, a fetch-and-add or an atomic write.
	Response                      // Goes from responder to requester.
	First                         // Begins a message.
	Last                          // Ends a message.
	Payload                       // May carry data.
	Imm                           // Has immediate data.
	Invalidate                    // Has a key to invalidate.

	hasXRCETH
	hasDETH
	hasRETH
	hasAtomicETH
	hasAETH
	hasAtomicAckETH

	only       = First | Last
	extensions = Imm | Invalidate | hasXRCETH | hasDETH | hasRETH | hasAtomicETH | hasAETH | hasAtomicAckETH
)

const bthSize = 12

// operations is the one table from which every opcode's name, traits and layout follow.
var operations = [operationMask + 1]struct {
	name   string
	traits Traits
}{
	SendFirst:          {"SEND_FIRST", Send | Payload | First},
	SendMiddle:         {"SEND_MIDDLE", Send | Payload},
	SendLast:           {"SEND_LAST", Send | Payload | Last},
	SendLastImm:        {"SEND_LAST_IMM", Send | Payload | Last | Imm},
	SendOnly:           {"SEND_ONLY", Send | Payload | only},
	SendOnlyImm:        {"SEND_ONLY_IMM", Send | Payload | only | Imm},
	WriteFirst:         {"WRITE_FIRST", Write | Payload | First | hasRETH},
	WriteMiddle:        {"WRITE_MIDDLE", Write | Payload},
	WriteLast:          {"WRITE_LAST", Write | Payload | Last},
	WriteLastImm:       {"WRITE_LAST_IMM", Write | Payload | Last | Imm},
	WriteOnly:          {"WRITE_ONLY", Write | Payload | only | hasRETH},
	WriteOnlyImm:       {"WRITE_ONLY_IMM", Write | Payload | only | hasRETH | Imm},
	ReadRequest:        {"READ_REQUEST", Read | only | hasRETH},
	ReadResponseFirst:  {"READ_RESPONSE_FIRST", Response | Payload | First | hasAETH},
	ReadResponseMiddle: {"READ_RESPONSE_MIDDLE", Response | Payload},
	ReadResponseLast:   {"READ_RESPONSE_LAST", Response | Payload | Last | hasAETH},
	ReadResponseOnly:   {"READ_RESPONSE_ONLY", Response | Payload | only | hasAETH},
	Acknowledge:        {"ACKNOWLEDGE", Response | only | hasAETH},
	AtomicAcknowledge:  {"ATOMIC_ACKNOWLEDGE", Response | only | hasAETH | hasAtomicAckETH},
	CompareSwap:        {"COMPARE_SWAP", Atomic | only | hasAtomicETH},
	FetchAdd:           {"FETCH_ADD", Atomic | only | hasAtomicETH},
	SendLastInvalidate: {"SEND_LAST_INVALIDATE", Send | Payload | Last | Invalidate},
	SendOnlyInvalidate: {"SEND_ONLY_INVALIDATE", Send | Payload | only | Invalidate},
	AtomicWrite:        {"ATOMIC_WRITE", Atomic | Payload | only | hasRETH},
}

type layout struct {
	traits     Traits
	headerSize uint8
}

var opcodes, opcodeNames = expandOperations()

func expandOperations() (table [256]layout, names [256]string) {
	for i := range table {
		table[i].headerSize = bthSize
	}
	define := func(o Opcode, service string, extra Traits) {
		operation := operations[o&operationMask]
		table[o] = layout{operation.traits | extra, headerSize(operation.traits | extra)}
		names[o] = service + "_" + operation.name
	}
	for i, operation := range operations {
		o := Opcode(i)
		if operation.name == "" {
			continue
		}
		define(o, "RC", 0)
		if o <= WriteOnlyImm {
			define(o.On(UC), "UC", 0)
		}
		if o == SendOnly || o == SendOnlyImm {
			define(o.On(UD), "UD", hasDETH)
		}
		if operation.traits&Response != 0 {
			define(o.On(XRC), "XRC", 0)
		} else if o != AtomicWrite {
			define(o.On(XRC), "XRC", hasXRCETH)
		}
	}
	table[CNP].traits, names[CNP] = Payload, "CNP"
	return table, names
}

func headerSize(t Traits) uint8 {
	size := uint8(bthSize)
	for header, n := range map[Traits]uint8{
		hasXRCETH: 4, hasDETH: 8, hasRETH: 16, hasAtomicETH: 28, hasAETH: 4, hasAtomicAckETH: 8, Imm: 4, Invalidate: 4,
	} {
		if t&header != 0 {
			size += n
		}
	}
	return size
}

// A Syndrome is the first byte of an AETH: an ACK with a credit count, an RNR NAK with a timer
// code, or a NAK with its reason.
type Syndrome uint8

// The syndromes.
const (
	ACK                Syndrome = 0x1f // Without credit information.
	RNR                Syndrome = 0x20 // Add the timer code.
	NAKSequence        Syndrome = 0x60
	NAKInvalidRequest  Syndrome = 0x61
	NAKRemoteAccess    Syndrome = 0x62
	NAKRemoteOperation Syndrome = 0x63
	NAKInvalidRD       Syndrome = 0x64
)

// IsACK reports whether s is positive, whatever its credit count.
func (s Syndrome) IsACK() bool { return s <= ACK }

// RNRTimer returns the timer code, if s is an RNR NAK.
func (s Syndrome) RNRTimer() (code uint8, ok bool) { return uint8(s & 0x1f), s&^0x1f == RNR }
