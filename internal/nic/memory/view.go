package memory

import (
	"encoding/binary"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A Copier is what the views of one shard have in common.
type Copier struct {
	table  *Table
	shard  ShardSet
	alone  bool // The device has no other shard.
	placed bool

	delivery uint64 // For TakeDelivery.

	Counters Counters

	// Room for the copy that is being made.
	pieces, records []piece
	vectors         vectors
	segments        []unix.Iovec
	joined          []byte
	word            [wordSize]byte
}

// NewCopier returns the copier of one of a device's shards.
func (t *Table) NewCopier(shard, shards int) *Copier {
	return &Copier{table: t, shard: 1 << shard, alone: shards == 1}
}

// TakePlaced reports whether the end of a message has been written since the last call.
func (c *Copier) TakePlaced() bool {
	placed := c.placed
	c.placed = false
	return placed
}

// A View is one QP's way to the keys of one protection domain.
type View struct {
	copier *Copier
	domain *Domain
	recent [3]*grant          // The last used for reading locally, for writing locally, and remotely.
	lanes  *grant             // Its client's, once that has staged a request.
	bound  map[*Window]*grant // The type 2 windows that were bound through it.
}

var _ transport.RunMemory = (*View)(nil)

// NewView returns a view for a QP of the copier's shard. Without a domain it opens nothing.
func (c *Copier) NewView(domain *Domain) *View { return &View{copier: c, domain: domain} }

// gives reports whether a grant, which may be nil, is that of a key and gives a right.
func (g *grant) gives(key ib.Key, need ib.Access) bool {
	return g != nil && g.key == key && g.access&need == need && !g.revoked.Load()
}

// find returns the grant of a key, if that gives the view a right, or nil.
func (v *View) find(key ib.Key, need ib.Access) *grant {
	recent := &v.recent[min(need, 2)]
	if (*recent).gives(key, need) {
		return *recent
	}
	if v.lanes.gives(key, need) {
		return v.lanes
	}
	g := v.copier.table.find(key, v.domain, v.copier.shard)
	if !g.gives(key, need) || g.window != nil && (need&ib.AccessRemote == 0 || g.via != nil && g.via != v) {
		return nil
	}
	*recent = g
	return g
}

// resolve returns the grant that allows an access, or nil.
func (v *View) resolve(key ib.Key, addr uint64, length int, need ib.Access) *grant {
	if g := v.find(key, need); g != nil && g.contains(addr, uint64(length)) {
		return g
	}
	return nil
}

// Allows implements [transport.Memory].
func (v *View) Allows(key ib.Key, addr uint64, length uint32, need ib.Access) bool {
	return v.resolve(key, addr, int(length), need) != nil
}

// Lend implements [transport.RunMemory].
func (v *View) Lend(key ib.Key, need ib.Access) (addr uint64, bytes []byte) {
	g := v.find(key, need)
	if g == nil || g.process != nil {
		return 0, nil
	}
	return g.iova, g.direct
}

// Load implements [transport.Memory].
func (v *View) Load(dst []byte, key ib.Key, addr uint64, need ib.Access, _ uint32) bool {
	switch g := v.resolve(key, addr, len(dst), need); {
	case g == nil:
		return false
	case g.process != nil:
		return v.copier.read(g.process, dst, g.offset(addr))
	default:
		copy(dst, g.direct[addr-g.iova:])
		return true
	}
}

// Store implements [transport.Memory].
func (v *View) Store(src []byte, key ib.Key, addr uint64, need ib.Access, more bool) bool {
	g := v.resolve(key, addr, len(src), need)
	if g == nil {
		return false
	}
	v.copier.placed = v.copier.placed || !more
	if g.process != nil {
		return v.copier.write(g.process, src, g.offset(addr), !more)
	}
	store(g.direct[addr-g.iova:], src, !more)
	return true
}

func store(dst, src []byte, last bool) {
	body := len(src) - abi.TailSize
	if !last || body <= 0 {
		cpu.OrderStores()
		copy(dst, src)
		return
	}
	copy(dst, src[:body])
	cpu.OrderStores()
	binary.NativeEndian.PutUint64(dst[body:], binary.NativeEndian.Uint64(src[body:]))
}

// Place implements [transport.RunMemory].
func (v *View) Place(run []wire.Packet, key ib.Key, addr uint64, need ib.Access) (n int) {
	for n < len(run) {
		if p := &run[n]; startsWrite(p) {
			key, addr = p.RKey, p.Addr
		}
		g := v.resolve(key, addr, len(run[n].Payload), need)
		if g == nil {
			break
		}
		var packets int
		if g.process == nil {
			packets, addr = g.place(run[n:], addr)
		} else {
			packets, addr = v.copier.placeInProcess(g, run[n:], addr)
		}
		if packets == 0 {
			break
		}
		n += packets
	}
	for i := n - 1; i >= 0 && !v.copier.placed; i-- {
		v.copier.placed = run[i].Opcode.Is(wire.Last)
	}
	return n
}

func startsWrite(p *wire.Packet) bool { return p.Opcode.Is(wire.Write) && p.Opcode.Is(wire.First) }

// place copies the first packets of a run for as long as they are for this grant. It returns their
// number, and the address after the last.
func (g *grant) place(run []wire.Packet, addr uint64) (n int, next uint64) {
	memory, at := g.direct, addr-g.iova
	opcode, starts, last := run[0].Opcode, startsWrite(&run[0]), run[0].Opcode.Is(wire.Last)
	for ; n < len(run); n++ {
		p := &run[n]
		if p.Opcode != opcode {
			opcode, starts, last = p.Opcode, startsWrite(p), p.Opcode.Is(wire.Last)
		}
		if starts {
			if p.RKey != g.key {
				break
			}
			at = p.Addr - g.iova
		}
		if at > uint64(len(memory)) || uint64(len(p.Payload)) > uint64(len(memory))-at {
			break
		}
		store(memory[at:], p.Payload, last)
		at += uint64(len(p.Payload))
	}
	return n, g.iova + at
}
