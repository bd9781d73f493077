package tap

import (
	"net/netip"
	"slices"

	"github.com/rxed/rxed/internal/abi"
)

// Faults describes a bad network.
type Faults = abi.Faults

// A plan says which packets get which faults. It never changes, and its successor shares the rules
// that stay. They are sorted by peer.
type plan []*rule

// A rule is for the packets from one peer, or with no address for those that have no other rule.
type rule struct {
	peer   netip.Addr
	faults Faults
}

func (p plan) find(peer netip.Addr) (int, bool) {
	return slices.BinarySearchFunc(p, peer, func(r *rule, peer netip.Addr) int { return r.peer.Compare(peer) })
}

// with returns the plan that has these faults for a peer.
func (p plan) with(peer netip.Addr, f Faults) plan {
	next := slices.DeleteFunc(slices.Clone(p), func(r *rule) bool { return r.peer == peer })
	if f.None() {
		return next
	}
	i, _ := next.find(peer)
	return slices.Insert(next, i, &rule{peer, f})
}

func (t *Tap) current() plan {
	if p := t.plan.Load(); p != nil {
		return *p
	}
	return nil
}

func (t *Tap) publish(p plan) {
	if len(p) == 0 {
		t.plan.Store(nil)
	} else {
		t.plan.Store(&p)
	}
}

// SetFaults replaces what is done to the packets of peers that have no faults of their own. Those that
// are being delayed arrive at their port's next Receive. A perfect network ends the peers' faults too.
func (t *Tap) SetFaults(f Faults) {
	t.editing.Lock()
	defer t.editing.Unlock()
	if f.None() {
		t.publish(nil)
	} else {
		t.publish(t.current().with(netip.Addr{}, f))
	}
}

// SetPeerFaults is SetFaults for the packets from one address. It reports whether there was room.
func (t *Tap) SetPeerFaults(peer netip.Addr, f Faults) bool {
	t.editing.Lock()
	defer t.editing.Unlock()
	next := t.current().with(peer, f)
	if len(next.with(netip.Addr{}, Faults{})) > abi.MaxFaultPeers {
		return false
	}
	t.publish(next)
	return true
}

// Faults returns what SetFaults has set.
func (t *Tap) Faults() Faults {
	if p := t.current(); len(p) > 0 && !p[0].peer.IsValid() {
		return p[0].faults
	}
	return Faults{}
}

// PeerFaults returns the faults of the first peer after an address, or zeros.
func (t *Tap) PeerFaults(after netip.Addr) abi.PeerFaults {
	for _, r := range t.current() {
		if after.Less(r.peer) {
			return abi.PeerFaults{Peer: abi.GIDOf(r.peer), Faults: r.faults}
		}
	}
	return abi.PeerFaults{}
}
