package udp

import (
	"net/netip"

	"github.com/rxed/rxed/internal/icrc"
)

// The ICRC covers the IPv4 ID and flags, which a socket does not show. They can be solved for, but each
// bit that is solved for is a bit of the check that is lost. So a solution counts only if it is of a
// kind that its source is known to send.

// A numbering is a kind of ID and flags. Each includes those before it.
type numbering uint8

const (
	byPosition   numbering = iota // The place in a train, with DF, as rxed sends. 25 bits of check are left.
	anyID                         // With DF, as annex A17 requires. 16 bits are left.
	fragmentable                  // 15 bits are left.
	impossible
)

// maxPosition is above the ID of any packet in a train.
const maxPosition = 128

// In a larger packet than maxTrustedSize, one flipped bit can look like a header without DF.
const maxTrustedSize = 172

func (i ident) numbering() numbering {
	switch {
	case i.flags == 0:
		return fragmentable
	case i.flags != dontFragment:
		return impossible
	case i.id < maxPosition:
		return byPosition
	}
	return anyID
}

// A source is what a port remembers of an address that packets come from.
type source struct {
	address netip.Addr
	proven  bool // It has sent a right packet.

	habit     numbering
	zeros     uint8 // Packets with the ID 0 since the last that was not by position. A counter has one.
	irregular bool  // Its last packet was refused only for being against its habit.

	last    ident
	size    int
	weights *icrc.Weights
	term    icrc.Term // Of last, under those weights.
}

// A sourceTable forgets a source when another needs its slot.
type sourceTable [256]source

func (t *sourceTable) find(address netip.Addr) *source {
	b := address.As16()
	s := &t[b[15]^b[14]*31^b[13]*7]
	if s.address != address {
		*s = source{address: address, habit: anyID, last: ident{flags: dontFragment}}
	}
	return s
}

// begin precedes packets of one size.
func (s *source) begin(size int) {
	if s.size != size {
		s.size, s.weights = size, icrc.For(size)
		s.term = s.weights.ID(s.last.id)
	}
}

// admit reports whether a packet is right, given what its ID and flags must add to its ICRC. If so,
// they are in s.last.
func (s *source) admit(term icrc.Term) bool {
	found, irregular := ident{flags: dontFragment}, s.irregular
	s.irregular = false
	switch {
	case term == 0:
	case !s.address.Is4():
		return false
	case term == s.term^s.weights.Step(s.last.id+1):
		found.id = s.last.id + 1
	default:
		found.id, found.flags = s.weights.Solve(term)
		found.flags ^= dontFragment
		n := found.numbering()
		if n == impossible || n > s.habit && n == fragmentable && s.proven && s.size > maxTrustedSize {
			return false
		}
		// Two such solutions in a row are no accident: another kind of device has the address now.
		if n > s.habit && !irregular {
			s.irregular = true
			return false
		}
	}
	s.learn(found, term)
	return true
}

func (s *source) learn(found ident, term icrc.Term) {
	s.proven, s.last, s.term = true, found, term
	switch n := found.numbering(); {
	case n == fragmentable:
		s.habit, s.zeros, s.term = n, 0, s.weights.ID(found.id)
	case n == anyID:
		s.habit, s.zeros = n, 0
	case found.id == 0 && s.zeros > 0:
		s.habit = byPosition
	case found.id == 0:
		s.zeros++
	}
}
