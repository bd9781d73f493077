package memory

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// maxContention bounds the attempts to update a word that the client keeps changing.
const maxContention = 1000

// CompareSwap implements [transport.Memory].
func (v *View) CompareSwap(key ib.Key, addr, compare, swap uint64) (uint64, bool) {
	return v.update(key, addr, func(old uint64) uint64 {
		if old == compare {
			return swap
		}
		return old
	})
}

// FetchAdd implements [transport.Memory].
func (v *View) FetchAdd(key ib.Key, addr, add uint64) (uint64, bool) {
	return v.update(key, addr, func(old uint64) uint64 { return old + add })
}

// update changes a word and returns what it held. That is atomic against all of the device, and
// on an aligned word that is mapped here, against the client's processor too.
func (v *View) update(key ib.Key, addr uint64, change func(uint64) uint64) (uint64, bool) {
	g := v.resolve(key, addr, wordSize, ib.AccessRemoteAtomic)
	if g == nil {
		return 0, false
	}
	c, at := v.copier, g.offset(addr)
	// A page that is slow to come is waited for before the lock is taken.
	if g.process != nil && !c.alone && !c.read(g.process, c.word[:], at) {
		return 0, false
	}
	if !c.alone {
		word := c.table.atomics.of(at)
		word.lock(g.domain.User)
		defer word.unlock(g.domain.User)
	}
	if g.process != nil {
		if !c.read(g.process, c.word[:], at) {
			return 0, false
		}
		old := updateBytes(c.word[:], change)
		return old, change(old) == old || c.write(g.process, c.word[:], at, false)
	}
	b := g.direct[addr-g.iova:][:wordSize]
	if at%wordSize == 0 {
		word := abi.At[atomic.Uint64](b)
		for range maxContention {
			if old := word.Load(); word.CompareAndSwap(old, change(old)) {
				return old, true
			}
		}
	}
	return updateBytes(b, change), true
}

func updateBytes(b []byte, change func(uint64) uint64) (old uint64) {
	old = binary.NativeEndian.Uint64(b)
	binary.NativeEndian.PutUint64(b, change(old))
	return old
}
