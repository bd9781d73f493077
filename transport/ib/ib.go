// Package ib is the vocabulary of InfiniBand that the transport and its users share: numbers,
// opcodes, states and statuses. Where libibverbs has the same constant, it has the same value.
//
// Programs need not import it: package verbs has an alias for each name that they use.
package ib

import (
	"fmt"
	"strings"
)

// Mask24 holds the bits of a QP number, an SRQ number, a PSN or an MSN.
const Mask24 = 1<<24 - 1

// MaxMessage is the size of the largest message, in bytes.
const MaxMessage = 1 << 31

// A QPN is the 24-bit number of a queue pair.
type QPN uint32

// MulticastQPN is the destination of every multicast datagram.
const MulticastQPN QPN = Mask24

// An SRQN is the 24-bit number of an XRC shared receive queue.
type SRQN uint32

// A PSN is a 24-bit packet sequence number. It wraps, so order PSNs with Sub, never with <.
type PSN uint32

// Add returns the PSN that is n after p.
func (p PSN) Add(n int) PSN { return (p + PSN(n)) & Mask24 }

// Sub returns how far p is ahead of q, in [-2^23, 2^23). Negative means behind.
func (p PSN) Sub(q PSN) int { return int(int32(p-q) << 8 >> 8) }

// An MSN is a 24-bit message sequence number: how many messages a responder has taken.
type MSN uint32

// A Key is an L_Key or an R_Key: a 24-bit index above an 8-bit tag.
type Key uint32

// A QKey admits a datagram to a UD queue pair.
type QKey uint32

// An SGE is one element of a scatter or gather list: a range of a memory region.
type SGE struct {
	Addr   uint64
	Length uint32
	Key    Key
}

// An MTU is the most payload that one packet carries, in bytes: a power of two, 256 to 4096.
type MTU uint32

// Valid reports whether m is one of the five path MTUs.
func (m MTU) Valid() bool { return m >= 256 && m <= 4096 && m&(m-1) == 0 }

// Access is a set of rights on a memory region, a memory window or a queue pair.
type Access uint32

// The rights. Local reading is always allowed.
const (
	AccessLocalWrite Access = 1 << iota
	AccessRemoteWrite
	AccessRemoteRead
	AccessRemoteAtomic
	AccessBindWindow // Memory windows may be bound to the region.
	AccessZeroBased  // Addresses are offsets from the start.

	AccessRemote = AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic
)

// name returns the entry of a table of names, or the bare number where it has none.
func name[T ~uint8](v T, names []string) string {
	if int(v) < len(names) && names[v] != "" {
		return names[v]
	}
	return fmt.Sprintf("%T(%d)", v, uint8(v))
}

// bitNames lists the members of a bit set.
func bitNames(set uint32, names []string) string {
	var list []string
	for i, n := range names {
		if set&(1<<i) != 0 {
			list = append(list, n)
		}
	}
	if rest := set >> len(names) << len(names); rest != 0 {
		list = append(list, fmt.Sprintf("%#x", rest))
	}
	return strings.Join(list, ", ")
}
