package nic

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A keyIndex is a key without its tag.
type keyIndex uint32

func indexOf(k ib.Key) keyIndex { return keyIndex(k >> 8) }

// A grant is what a key opens: a region, or one binding of a window. It never changes, except to
// be revoked, so workers cache it without a lock.
type grant struct {
	key          ib.Key
	access       ib.Access
	pd           *pd
	iova, length uint64
	revoked      atomic.Bool

	// Its first byte is at start in mapping, or else in the address space of process, or if that
	// is nil too, in this process.
	mapping []byte
	process *processMemory
	start   uint64

	region *mr // The region itself, or the one that the window is bound to; nil if it is not bound.
	window *mw
	qp     *qp // The only way to a type 2 window.
}

// holds reports whether a range is inside the grant. It cannot overflow.
func (g *grant) holds(addr, length uint64) bool {
	return addr >= g.iova && length <= g.length && addr-g.iova <= g.length-length
}

// A keyTable holds the grants of a device.
type keyTable struct {
	mu     sync.RWMutex
	grants map[keyIndex]*grant
}

// add gives a grant a key that cannot be guessed, and so is not soon used again either.
func (t *keyTable) add(g *grant) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.grants) >= ib.Mask24/2 {
		return abi.Refuse(unix.ENOMEM, "the device has no keys left; deregister some regions")
	}
	t.insert(g)
	return nil
}

// insert is add for a table that is locked and has room. A grant keeps a key that is free.
func (t *keyTable) insert(g *grant) {
	for indexOf(g.key) == 0 || t.grants[indexOf(g.key)] != nil {
		g.key = ib.Key(random32())
	}
	t.grants[indexOf(g.key)] = g
}

// regrant replaces the grant of a region that no window is bound to.
func (t *keyTable) regrant(m *mr, next *grant, keepKey bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := m.revokeUnlessBound(); err != nil {
		return err
	}
	if delete(t.grants, indexOf(m.grant.key)); keepKey {
		next.key = m.grant.key
	}
	t.insert(next)
	return nil
}

func (t *keyTable) find(key ib.Key) *grant {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if g := t.grants[indexOf(key)]; g != nil && g.key == key {
		return g
	}
	return nil
}

// remove revokes whatever key has the index of this one.
func (t *keyTable) remove(key ib.Key) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replace(t.grants[indexOf(key)], nil)
}

// revokeUnlessBound revokes the key of a region that no window is bound to.
func (t *keyTable) revokeUnlessBound(m *mr) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return m.revokeUnlessBound()
}

// revokeUnlessBound needs the key table locked.
func (m *mr) revokeUnlessBound() error {
	if m.windows > 0 {
		return abi.Refuse(unix.EBUSY, "%d memory windows are bound to the region; invalidate or destroy those first", m.windows)
	}
	m.grant.revoked.Store(true)
	return nil
}

// replace revokes a grant and puts another, or none, at its index. The table is locked.
func (t *keyTable) replace(old, next *grant) {
	old.revoked.Store(true)
	if old.window != nil && old.region != nil {
		old.region.windows--
	}
	if old.qp != nil {
		delete(old.qp.windows, old.window)
	}
	if next == nil {
		delete(t.grants, indexOf(old.key))
		return
	}
	t.grants[indexOf(old.key)] = next
	if next.region != nil {
		next.region.windows++
	}
	if next.qp != nil {
		next.qp.windows[next.window] = next
	}
}

// bind carries out a bind request that was posted on q.
func (t *keyTable) bind(q *qp, key ib.Key, to transport.Window) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.grants[indexOf(key)]
	if old == nil || old.window == nil || old.pd != q.view.pd {
		return false
	}
	next := &grant{key: key, pd: old.pd, window: old.window}
	zeroBased := to.Access&ib.AccessZeroBased != 0
	switch {
	case old.window.typeTwo && (old.region != nil || to.Length == 0), !old.window.typeTwo && zeroBased:
		return false
	case to.Length == 0:
		t.replace(old, next)
		return true
	}
	region := t.grants[indexOf(to.Region)]
	if region == nil || region.key != to.Region || region.pd != old.pd || !region.admitsWindow(to) {
		return false
	}
	next.region, next.access, next.length = region.region, to.Access&ib.AccessRemote, to.Length
	next.mapping, next.process, next.start = region.mapping, region.process, region.start+to.Addr-region.iova
	if !zeroBased {
		next.iova = to.Addr
	}
	if old.window.typeTwo {
		if next.qp = q; q.windows == nil {
			q.windows = map[*mw]*grant{}
		}
	}
	t.replace(old, next)
	return true
}

func (g *grant) admitsWindow(w transport.Window) bool {
	need := ib.AccessBindWindow
	if w.Access&(ib.AccessRemoteWrite|ib.AccessRemoteAtomic) != 0 {
		need |= ib.AccessLocalWrite
	}
	return g.window == nil && !g.revoked.Load() && g.access&(need|ib.AccessZeroBased) == need && g.holds(w.Addr, w.Length)
}

// invalidate frees a type 2 window that is bound through q.
func (t *keyTable) invalidate(q *qp, key ib.Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.grants[indexOf(key)]
	if g == nil || g.key != key || g.qp != q {
		return false
	}
	t.unbind(g)
	return true
}

// invalidateAll frees the windows that are bound through a QP.
func (t *keyTable) invalidateAll(q *qp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range q.windows {
		t.unbind(g)
	}
}

func (t *keyTable) unbind(g *grant) { t.replace(g, &grant{key: g.key, pd: g.pd, window: g.window}) }
