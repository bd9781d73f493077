// Package memory holds a device's keys, regions and windows, and copies to and from its clients.
//
// The control plane changes a [Table]. Each shard has a [Copier], and each QP a [View], through which
// it reaches what the keys of one protection domain open.
package memory

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A Domain is a protection domain. Its address is its identity.
type Domain struct{ User uint32 }

// A keyIndex is a key without its tag.
type keyIndex uint32

func indexOf(k ib.Key) keyIndex { return keyIndex(k >> 8) }

// A grant is what a key opens: a region, or one binding of a window. It never changes, except to
// be revoked, so shards cache it without a lock.
type grant struct {
	key          ib.Key
	access       ib.Access
	domain       *Domain
	iova, length uint64
	revoked      atomic.Bool

	direct  []byte   // Its bytes, if they are mapped here.
	process *Process // Where they are otherwise.
	start   uint64   // The address of the first there, or its offset in a mapping.

	region *Region // The region itself, or the one that the window is bound to; nil if it is not bound.
	window *Window
	via    *View // The only way to a type 2 window.
}

// contains reports whether a range is inside the grant. It cannot overflow.
func (g *grant) contains(addr, length uint64) bool {
	return addr >= g.iova && length <= g.length && addr-g.iova <= g.length-length
}

// offset returns where an address is in the grant's process or mapping.
func (g *grant) offset(addr uint64) uint64 { return g.start + addr - g.iova }

// A ShardSet has a bit for each shard.
type ShardSet uint64

// usage records which shards have ever looked up the keys of a region or a window.
type usage struct{ shards atomic.Uint64 }

// Users returns the shards that may still be copying by a key that has been revoked. Each is done
// with it once it has finished the pass that it is in.
func (u *usage) Users() ShardSet { return ShardSet(u.shards.Load()) }

// A Table holds the grants of a device.
type Table struct {
	random  func() uint32
	atomics wordLocks

	mu     sync.RWMutex // It also guards the regions, and the windows that each view has bound.
	grants map[keyIndex]*grant
}

// NewTable returns an empty table. Its keys come from random, so that they cannot be guessed and are
// not soon used again either.
func NewTable(random func() uint32) *Table {
	return &Table{random: random, grants: map[keyIndex]*grant{}}
}

// Len returns the number of keys.
func (t *Table) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return len(t.grants)
}

func (t *Table) add(g *grant) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.grants) >= ib.Mask24/2 {
		return abi.Refuse(unix.ENOMEM, "the device has no keys left; deregister some regions")
	}
	t.insert(g)
	return nil
}

// insert is add for a table that is locked and has room. A grant keeps a key that is free.
func (t *Table) insert(g *grant) {
	for indexOf(g.key) == 0 || t.grants[indexOf(g.key)] != nil {
		g.key = ib.Key(t.random())
	}
	t.grants[indexOf(g.key)] = g
}

// find returns the grant of a key in a domain, or nil, and notes that a shard is using it.
func (t *Table) find(key ib.Key, domain *Domain, by ShardSet) *grant {
	t.mu.RLock()
	defer t.mu.RUnlock()
	g := t.grants[indexOf(key)]
	if g == nil || g.key != key || g.domain != domain {
		return nil
	}
	if g.region != nil {
		g.region.shards.Or(uint64(by))
	}
	if g.window != nil {
		g.window.shards.Or(uint64(by))
	}
	return g
}
