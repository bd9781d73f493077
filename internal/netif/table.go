package netif

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/rxed/rxed/internal/link"
)

// Slots of the GID table that are kept for one kind of address.
const (
	slotIPv6 = 0
	slotIPv4 = 1
)

// NextTable returns the GID table that follows old when the addresses are as given, and how
// many of them found no room. Addresses keep their slots, and new ones take the lowest that
// suits them. Slot 0 takes what suitsFirst accepts, or else fallback; slot 1 takes IPv4.
func NextTable(old, addresses []link.Address, suitsFirst func(link.Address) bool, fallback link.Address) (table []link.Address, omitted int) {
	table = make([]link.Address, link.MaxAddresses)
	for slot, a := range old {
		if slices.Contains(addresses, a) {
			table[slot] = a
		}
	}
	suits := func(slot int, a link.Address) bool {
		return (slot != slotIPv6 || suitsFirst(a)) && (slot != slotIPv4 || a.IP.Is4())
	}
	for _, a := range addresses {
		for slot := 0; !slices.Contains(table, a); slot++ {
			if slot == len(table) {
				omitted++
				break
			}
			if !table[slot].IP.IsValid() && suits(slot, a) {
				table[slot] = a
			}
		}
	}
	if !table[slotIPv6].IP.IsValid() {
		table[slotIPv6] = fallback
	}
	for len(table) > slotIPv4+1 && !table[len(table)-1].IP.IsValid() {
		table = table[:len(table)-1]
	}
	return table, omitted
}

// A Publisher holds a link's state, and implements State and Changed of [link.Link].
type Publisher struct {
	state   atomic.Pointer[link.State]
	changed chan struct{}
}

// NewPublisher returns a publisher whose state is empty.
func NewPublisher() *Publisher {
	p := &Publisher{changed: make(chan struct{}, 1)}
	p.state.Store(new(link.State))
	return p
}

// State returns the last state that was published.
func (p *Publisher) State() *link.State { return p.state.Load() }

// Changed receives a value after the state has changed.
func (p *Publisher) Changed() <-chan struct{} { return p.changed }

// Publish replaces the state if it differs. The first state does not count as a change.
func (p *Publisher) Publish(s *link.State) {
	old := p.State()
	if old.Interface == s.Interface && old.Mode == s.Mode && old.MAC == s.MAC && old.Up == s.Up &&
		old.MTU == s.MTU && old.ReceiveDepth == s.ReceiveDepth && old.Loopback == s.Loopback && slices.Equal(old.Addresses, s.Addresses) &&
		slices.Equal(old.Allow, s.Allow) && old.Limit == s.Limit {
		return
	}
	p.state.Store(s)
	if old.Addresses != nil {
		Signal(p.changed)
	}
}

// SetAllow publishes the state again with another list of allowed networks.
func (p *Publisher) SetAllow(networks []netip.Prefix) {
	s := *p.State()
	s.Allow = networks
	p.Publish(&s)
}
