package memory

import (
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A Window is a memory window. Its binding is the grant at its index.
type Window struct {
	usage
	index   keyIndex
	typeTwo bool
}

// NewWindow makes a window that is not bound, and returns it with its first key.
func (t *Table) NewWindow(domain *Domain, typeTwo bool) (*Window, ib.Key, error) {
	w := &Window{typeTwo: typeTwo}
	g := &grant{domain: domain, window: w}
	if err := t.add(g); err != nil {
		return nil, 0, err
	}
	w.index = indexOf(g.key)
	return w, g.key, nil
}

// FreeWindow revokes a window's key. The caller then waits for the window's users.
func (t *Table) FreeWindow(w *Window) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unbind(t.grants[w.index])
	delete(t.grants, w.index)
}

// rebind replaces the binding of a window. The table is locked.
func (t *Table) rebind(old, next *grant) {
	old.revoked.Store(true)
	if old.region != nil {
		old.region.windows--
	}
	if old.via != nil {
		delete(old.via.bound, old.window)
	}
	t.grants[indexOf(old.key)] = next
	if next.region != nil {
		next.region.windows++
	}
	if next.via != nil {
		next.via.bound[next.window] = next
	}
}

func (t *Table) unbind(g *grant) { t.rebind(g, &grant{key: g.key, domain: g.domain, window: g.window}) }

// Bind implements [transport.Memory].
func (v *View) Bind(r *transport.SendRequest) bool {
	t, to := v.copier.table, r.Window
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.grants[indexOf(r.RKey)]
	if old == nil || old.window == nil || old.domain != v.domain {
		return false
	}
	next := &grant{key: r.RKey, domain: old.domain, window: old.window}
	zeroBased := to.Access&ib.AccessZeroBased != 0
	switch {
	case old.window.typeTwo && (old.region != nil || to.Length == 0), !old.window.typeTwo && zeroBased:
		return false
	case to.Length == 0:
		t.rebind(old, next)
		return true
	}
	region := t.grants[indexOf(to.Region)]
	if region == nil || region.key != to.Region || region.domain != old.domain || !region.admitsWindow(to) {
		return false
	}
	next.region, next.access, next.length = region.region, to.Access&ib.AccessRemote, to.Length
	next.process, next.start = region.process, region.offset(to.Addr)
	if region.process == nil {
		next.direct = region.direct[to.Addr-region.iova:][:to.Length]
	}
	if !zeroBased {
		next.iova = to.Addr
	}
	if old.window.typeTwo {
		next.via = v
		if v.bound == nil {
			v.bound = map[*Window]*grant{}
		}
	}
	t.rebind(old, next)
	return true
}

func (g *grant) admitsWindow(w transport.Window) bool {
	need := ib.AccessBindWindow
	if w.Access&(ib.AccessRemoteWrite|ib.AccessRemoteAtomic) != 0 {
		need |= ib.AccessLocalWrite
	}
	return g.window == nil && g.access&(need|ib.AccessZeroBased) == need && g.contains(w.Addr, w.Length)
}

// Invalidate implements [transport.Memory]. It frees a type 2 window that was bound through this view.
func (v *View) Invalidate(key ib.Key) bool {
	t := v.copier.table
	t.mu.Lock()
	defer t.mu.Unlock()
	g := t.grants[indexOf(key)]
	if g == nil || g.key != key || g.via != v {
		return false
	}
	t.unbind(g)
	return true
}

// InvalidateAll frees all such windows.
func (v *View) InvalidateAll() {
	t := v.copier.table
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, g := range v.bound {
		t.unbind(g)
	}
}
