package nic

import (
	"encoding/binary"
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A memoryView is a QP's transport.Memory: the keys of one protection domain.
type memoryView struct {
	qp     *qp
	pd     *pd
	recent [3]*grant // The last used for reading locally, for writing locally, and remotely.
}

// resolve returns the grant that allows an access, or nil.
func (v *memoryView) resolve(key ib.Key, addr uint64, length int, need ib.Access) *grant {
	recent := &v.recent[min(need, 2)]
	if !(*recent).opens(key, addr, length, need) {
		g := v.find(key, need)
		if !g.opens(key, addr, length, need) {
			return nil
		}
		*recent = g
	}
	return *recent
}

// opens reports whether a grant, which may be nil, allows an access.
func (g *grant) opens(key ib.Key, addr uint64, length int, need ib.Access) bool {
	return g != nil && g.key == key && g.access&need == need && g.holds(addr, uint64(length)) && !g.revoked.Load()
}

// offset returns where an address is in a grant's memory.
func (g *grant) offset(addr uint64) uint64 { return g.start + addr - g.iova }

func (v *memoryView) find(key ib.Key, need ib.Access) *grant {
	g := v.qp.worker.dev.keys.find(key)
	switch {
	case g == nil, g.revoked.Load(), g.pd != v.pd:
		return nil
	case g.window != nil && (need&ib.AccessRemote == 0 || g.qp != nil && g.qp != v.qp):
		return nil
	}
	return g
}

// bytes returns memory of a grant that needs no system call.
func (g *grant) bytes(at uint64, n int) []byte {
	if g.mapping != nil {
		return g.mapping[at : at+uint64(n)]
	}
	return abi.BytesAt(at, n)
}

func (v *memoryView) Allows(key ib.Key, addr uint64, length uint32, need ib.Access) bool {
	return v.resolve(key, addr, int(length), need) != nil
}

func (v *memoryView) Load(dst []byte, key ib.Key, addr uint64, need ib.Access, ahead uint32) bool {
	w := v.qp.worker
	if w.late.pending() {
		w.late.finish()
	}
	g := v.recent[min(need, 2)]
	if !g.opens(key, addr, len(dst), need) { // This saves the call on most packets.
		if g = v.resolve(key, addr, len(dst), need); g == nil {
			return false
		}
	}
	at := g.offset(addr)
	if g.process != nil {
		left := g.length - (addr - g.iova) - uint64(len(dst))
		return w.reader.load(dst, g.process, at, int(min(uint64(ahead), left)))
	}
	if src := g.bytes(at, len(dst)); len(src) >= minLateCopy && w.late.allowed {
		w.late.dst, w.late.src = dst, src
	} else {
		copy(dst, src)
	}
	return true
}

// tailSize is how much of a message's end is written after the rest, for programs that spin on it.
const tailSize = 8

func (v *memoryView) Store(src []byte, key ib.Key, addr uint64, need ib.Access, more bool) bool {
	g := v.recent[min(need, 2)]
	if !g.opens(key, addr, len(src), need) { // As in Load.
		if g = v.resolve(key, addr, len(src), need); g == nil {
			return false
		}
	}
	q, at := v.qp, g.offset(addr)
	writer := &q.worker.writer
	if !more {
		q.worker.placed = true
	}
	if g.process != nil {
		return writer.store(q, src, g.process, at, more)
	}
	if !writer.settle(q) {
		return false
	}
	dst := g.bytes(at, len(src))
	if body := len(src) - tailSize; !more && body > 0 {
		copy(dst, src[:body])
		cpu.OrderStores()
		binary.NativeEndian.PutUint64(dst[body:], binary.NativeEndian.Uint64(src[body:]))
	} else {
		cpu.OrderStores()
		copy(dst, src)
	}
	return true
}

func (v *memoryView) CompareSwap(key ib.Key, addr, compare, swap uint64) (uint64, bool) {
	return v.update(key, addr, func(old uint64) uint64 {
		if old == compare {
			return swap
		}
		return old
	})
}

func (v *memoryView) FetchAdd(key ib.Key, addr, add uint64) (uint64, bool) {
	return v.update(key, addr, func(old uint64) uint64 { return old + add })
}

// maxContention bounds the attempts to update a word that the client keeps changing.
const maxContention = 1000

// update changes a word and returns what it held. That is atomic against all of the device, and
// on an aligned word that is mapped here, against the client's processor too.
func (v *memoryView) update(key ib.Key, addr uint64, change func(uint64) uint64) (uint64, bool) {
	g := v.resolve(key, addr, 8, ib.AccessRemoteAtomic)
	if g == nil {
		return 0, false
	}
	w, at := v.qp.worker, g.offset(addr)
	w.dev.atomics.Lock()
	defer w.dev.atomics.Unlock()
	if g.process != nil {
		b := w.word[:]
		if g.process.read(b, at) != len(b) {
			return 0, false
		}
		old := binary.NativeEndian.Uint64(b)
		binary.NativeEndian.PutUint64(b, change(old))
		return old, change(old) == old || g.process.write(b, at)
	}
	b := g.bytes(at, 8)
	if at%8 == 0 {
		word := abi.At[atomic.Uint64](b)
		for range maxContention {
			if old := word.Load(); word.CompareAndSwap(old, change(old)) {
				return old, true
			}
		}
	}
	old := binary.NativeEndian.Uint64(b)
	binary.NativeEndian.PutUint64(b, change(old))
	return old, true
}

func (v *memoryView) Bind(r *transport.SendRequest) bool {
	return v.qp.worker.dev.keys.bind(v.qp, r.RKey, r.Window)
}

func (v *memoryView) Invalidate(key ib.Key) bool { return v.qp.worker.dev.keys.invalidate(v.qp, key) }
