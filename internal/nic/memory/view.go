package memory

import (
	"encoding/binary"

	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// tailSize is how much of a message's end is written after the rest, for programs that spin on it.
const tailSize = 8

// A Copier is what the views of one shard have in common.
type Copier struct {
	table  *Table
	shard  ShardSet
	alone  bool // The device has no other shard.
	placed bool

	gathered []byte // Payloads on their way to a process.
	word     [8]byte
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
	bound  map[*Window]*grant // The type 2 windows that were bound through it.
}

var _ transport.RunMemory = (*View)(nil)

// NewView returns a view for a QP of the copier's shard. Without a domain it opens nothing.
func (c *Copier) NewView(domain *Domain) *View { return &View{copier: c, domain: domain} }

// opens reports whether a grant, which may be nil, allows an access.
func (g *grant) opens(key ib.Key, addr uint64, length int, need ib.Access) bool {
	return g != nil && g.key == key && g.access&need == need && g.contains(addr, uint64(length)) && !g.revoked.Load()
}

// resolve returns the grant that allows an access, or nil.
func (v *View) resolve(key ib.Key, addr uint64, length int, need ib.Access) *grant {
	recent := &v.recent[min(need, 2)]
	if (*recent).opens(key, addr, length, need) {
		return *recent
	}
	g := v.copier.table.find(key, v.domain, v.copier.shard)
	if !g.opens(key, addr, length, need) || g.window != nil && (need&ib.AccessRemote == 0 || g.via != nil && g.via != v) {
		return nil
	}
	*recent = g
	return g
}

// Allows implements [transport.Memory].
func (v *View) Allows(key ib.Key, addr uint64, length uint32, need ib.Access) bool {
	return v.resolve(key, addr, int(length), need) != nil
}

// Lend implements [transport.RunMemory].
func (v *View) Lend(key ib.Key, addr uint64, length uint32, need ib.Access) []byte {
	g := v.recent[min(need, 2)]
	if !g.opens(key, addr, int(length), need) { // This saves the call for most messages.
		g = v.resolve(key, addr, int(length), need)
	}
	if g == nil || g.Process != nil {
		return nil
	}
	return g.bytes(g.offset(addr), int(length))
}

// Load implements [transport.Memory].
func (v *View) Load(dst []byte, key ib.Key, addr uint64, need ib.Access, _ uint32) bool {
	switch g := v.resolve(key, addr, len(dst), need); {
	case g == nil:
		return false
	case g.Process != nil:
		return g.Process.read(dst, g.offset(addr))
	default:
		copy(dst, g.bytes(g.offset(addr), len(dst)))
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
	if g.Process != nil {
		return g.Process.store(src, g.offset(addr), !more)
	}
	store(g.bytes(g.offset(addr), len(src)), src, !more)
	return true
}

func store(dst, src []byte, last bool) {
	body := len(src) - tailSize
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
	var g *grant
	for n < len(run) {
		p := &run[n]
		if p.Opcode.Is(wire.Write) && p.Opcode.Is(wire.First) {
			key, addr = p.RKey, p.Addr
		}
		if g == nil || g.key != key || !g.contains(addr, uint64(len(p.Payload))) {
			g = v.resolve(key, addr, len(p.Payload), need)
		}
		if g == nil {
			break
		}
		packets, size := 1, len(p.Payload)
		if g.Process == nil {
			store(g.bytes(g.offset(addr), size), p.Payload, p.Opcode.Is(wire.Last))
		} else {
			packets, size = v.copier.placeInProcess(g, run[n:], addr)
		}
		if packets == 0 {
			break
		}
		n, addr = n+packets, addr+uint64(size)
		v.copier.placed = v.copier.placed || run[n-1].Opcode.Is(wire.Last)
	}
	return n
}

// placeInProcess writes, with one system call and one more for a tail, the first packets of a run
// that belong to one message and fit the grant. It returns their number and size, or zeros.
func (c *Copier) placeInProcess(g *grant, run []wire.Packet, addr uint64) (packets, size int) {
	c.gathered = c.gathered[:0]
	last := false
	for !last && packets < len(run) && g.contains(addr, uint64(len(c.gathered)+len(run[packets].Payload))) {
		c.gathered, last = append(c.gathered, run[packets].Payload...), run[packets].Opcode.Is(wire.Last)
		packets++
	}
	if !g.Process.store(c.gathered, g.offset(addr), last) {
		return 0, 0
	}
	return packets, len(c.gathered)
}
