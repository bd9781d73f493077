package loopback

import (
	"maps"
	"math/bits"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/fabric"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const retryTime = 50 * time.Microsecond

// A shardSet has a bit for each shard.
type shardSet uint64

// A Hairpin turns trains for the device itself back to the shard that owns their QP. It also gives
// each shard with members of a multicast group a copy of that group's datagrams.
type Hairpin struct {
	ports []*hairpinPort

	changing sync.Mutex // Held while members is replaced.
	members  atomic.Pointer[map[netip.Addr]shardSet]
}

// NewHairpin wraps the first ports of a link, one for each shard.
func NewHairpin(l link.Link, shards int) (*Hairpin, error) {
	inner, err := fabric.NewPorts(shards, true, func(int) *link.State { return l.State() })
	if err != nil {
		return nil, err
	}
	h := &Hairpin{}
	h.members.Store(&map[netip.Addr]shardSet{})
	for i := range shards {
		p := &hairpinPort{Port: l.Port(i), inner: inner[i], hairpin: h, shard: i, retryAt: transport.Never}
		p.arrived = p.arrive
		h.ports = append(h.ports, p)
	}
	return h, nil
}

// Port returns a shard's port, which reaches both the device and its network.
func (h *Hairpin) Port(shard int) link.Port { return h.ports[shard] }

// SetMember says whether a shard has QPs in a multicast group.
func (h *Hairpin) SetMember(group netip.Addr, shard int, member bool) {
	h.changing.Lock()
	defer h.changing.Unlock()
	members := maps.Clone(*h.members.Load())
	members[group] &^= 1 << shard
	if member {
		members[group] |= 1 << shard
	} else if members[group] == 0 {
		delete(members, group)
	}
	h.members.Store(&members)
}

// Close releases the hairpin, but not the link.
func (h *Hairpin) Close() {
	for _, p := range h.ports {
		p.inner.Close()
	}
}

type hairpinPort struct {
	link.Port
	inner   *fabric.Port
	hairpin *Hairpin
	shard   int

	retryAt     transport.Time    // When to offer forwarded trains again to an inbox that was full.
	arrived     func(*link.Train) // Made once, since making a closure allocates.
	deliver     func(*link.Train)
	descriptors []int
	missed      atomic.Uint64
}

func (p *hairpinPort) Room(path *link.Path, to ib.QPN) int {
	if path.Local {
		return p.inner.RoomAt(link.ShardOf(to, len(p.hairpin.ports)))
	}
	return p.Port.Room(path, to)
}

func (p *hairpinPort) Send(path *link.Path, train []wire.Packet) (bytes int) {
	to := train[0].DestQP
	if path.Local {
		return p.inner.SendTo(link.ShardOf(to, len(p.hairpin.ports)), path, train)
	}
	if to == ib.MulticastQPN {
		for set := p.membersOf(path.Dest); set != 0; set &= set - 1 {
			if shard := bits.TrailingZeros64(uint64(set)); p.inner.RoomAt(shard) > 0 {
				p.inner.SendTo(shard, path, train)
			} else {
				p.missed.Add(1)
			}
		}
	}
	return p.Port.Send(path, train)
}

func (p *hairpinPort) membersOf(group netip.Addr) shardSet { return (*p.hairpin.members.Load())[group] }

func (p *hairpinPort) Flush() (backlog bool) {
	backlog = p.inner.Flush()
	return p.Port.Flush() || backlog
}

func (p *hairpinPort) Receive(now transport.Time, deliver func(*link.Train)) int {
	p.deliver, p.retryAt = deliver, transport.Never
	n := p.Port.Receive(now, p.arrived) + p.inner.Receive(now, deliver)
	if p.inner.Flush() {
		p.retryAt = now.Add(retryTime)
	}
	return n
}

// arrive takes a train from the network. A link may bring it to another shard than its QP's.
func (p *hairpinPort) arrive(t *link.Train) {
	to, shards := t.Packets[0].DestQP, len(p.hairpin.ports)
	switch {
	case shards == 1:
		p.deliver(t)
	case to == ib.MulticastQPN:
		p.spread(t)
	case link.ShardOf(to, shards) == p.shard:
		p.deliver(t)
	default:
		p.inner.Forward(link.ShardOf(to, shards), t)
	}
}

// spread copies a multicast datagram to the shards that want it. One that is too far behind misses it.
func (p *hairpinPort) spread(t *link.Train) {
	_, group := t.Envelope.Addresses()
	members := p.membersOf(group)
	for set := members &^ (1 << p.shard); set != 0; set &= set - 1 {
		if shard := bits.TrailingZeros64(uint64(set)); p.inner.RoomAt(shard) > 0 {
			p.inner.Forward(shard, t)
		} else {
			p.missed.Add(1)
		}
	}
	if members == 0 || members&(1<<p.shard) != 0 {
		p.deliver(t)
	}
}

func (p *hairpinPort) Descriptors() []int {
	p.descriptors = append(append(p.descriptors[:0], p.inner.Descriptors()...), p.Port.Descriptors()...)
	return p.descriptors
}

func (p *hairpinPort) Sleep() transport.Time { return min(p.Port.Sleep(), p.inner.Sleep(), p.retryAt) }

func (p *hairpinPort) Wake() {
	p.Port.Wake()
	p.inner.Wake()
}

func (p *hairpinPort) Mirror(mirror func(frame []byte)) {
	p.Port.Mirror(mirror)
	p.inner.Mirror(mirror)
}

func (p *hairpinPort) Counters(add func(name string, value uint64)) {
	p.Port.Counters(add)
	p.inner.Counters(add)
	add("drop_inbox_full", p.missed.Load())
}
