package nic

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/runner"
	"github.com/rxed/rxed/transport"
)

const (
	// The bounds on routes that no ID uses, and so on the goroutines that resolve them. Replies to
	// strangers get only a share, so that a flood from made-up addresses cannot keep clients out.
	maxReplyRoutes  = 256
	maxClientRoutes = 1 << 12

	// routeLinger is about how long a route outlives its last use.
	routeLinger = 2 * time.Second
)

// A madRoute is the way to one remote manager.
type madRoute struct {
	path       *link.Path // Nil while it is being resolved.
	users      map[*CMID]struct{}
	unresolved []*cm.MAD // Those that wait for it to be resolved.
	requests   []cm.MAD  // Those that have come along it, and wait likewise.
	lastUsed   transport.Time
}

// A routeCache keeps the routes that IDs need, and for a moment those that nobody does.
type routeCache struct {
	byPath     map[cm.Path]*madRoute
	inUse      int // How many have users.
	unresolved int
	sweepAt    transport.Time
	closed     bool
}

// routeFor returns the route along a path, and starts to resolve it if it is new. It returns nil
// instead if there are limit routes already that no ID uses.
func (m *manager) routeFor(path cm.Path, limit int) *madRoute {
	c := &m.routes
	r := c.byPath[path]
	if r == nil {
		if c.closed || len(c.byPath)-c.inUse >= limit {
			return nil
		}
		r = &madRoute{users: map[*CMID]struct{}{}}
		c.byPath[path] = r
		m.dev.running.Go(func() { m.resolve(path, r) })
	}
	c.touch(r)
	return r
}

func (c *routeCache) touch(r *madRoute) {
	r.lastUsed = runner.Now()
	if len(r.users) == 0 {
		c.sweepAt = min(c.sweepAt, r.lastUsed.Add(routeLinger))
	}
}

// resolve may take seconds, so it runs without the lock.
func (m *manager) resolve(path cm.Path, r *madRoute) {
	var found *link.Path
	index, err := gidIndex(m.dev.link.State(), path.Local)
	if err == nil {
		found, err = m.dev.resolve(abi.Path{Dest: abi.GIDOf(path.Remote), SourceIndex: index}, random32())
	}
	m.mu.Lock()
	defer m.unlock()
	c, unresolved, requests := &m.routes, r.unresolved, r.requests
	c.unresolved -= len(unresolved) + len(requests)
	r.path, r.unresolved, r.requests = found, nil, nil
	if c.closed {
		found.Release()
	}
	for id := range r.users {
		id.routeResolved(path, err)
	}
	if err != nil {
		m.unsent.Add(uint64(len(unresolved) + len(requests)))
		for id := range r.users {
			id.dropRoute()
		}
		delete(c.byPath, path)
		return
	}
	for _, mad := range unresolved {
		m.depart(found, mad)
	}
	for i := range requests {
		m.protocol.Handle(runner.Now(), path, &requests[i])
	}
	c.touch(r)
}

// useRoute keeps the route to an ID's peer for as long as the ID lives, so that it can always
// say goodbye at once.
func (id *CMID) useRoute(path cm.Path) error {
	m := id.manager
	id.route = m.routeFor(path, maxClientRoutes)
	if id.route == nil {
		return abi.Refuse(unix.ENOBUFS, "the device is closing, or is looking for %d peers already; try again", maxClientRoutes)
	}
	id.route.users[id] = struct{}{}
	if len(id.route.users) == 1 {
		m.routes.inUse++
	}
	return nil
}

func (id *CMID) dropRoute() {
	r, c := id.route, &id.manager.routes
	if r == nil {
		return
	}
	delete(r.users, id)
	if len(r.users) == 0 {
		c.inUse--
	}
	c.touch(r)
	id.route = nil
}

// sweep releases the routes that have been idle for a while, if it is time to look.
func (c *routeCache) sweep(t transport.Time) {
	if t < c.sweepAt {
		return
	}
	c.sweepAt = transport.Never
	for path, r := range c.byPath {
		switch {
		case r.path == nil || len(r.users) > 0:
		case t.Sub(r.lastUsed) >= routeLinger:
			r.path.Release()
			delete(c.byPath, path)
		default:
			c.sweepAt = t.Add(routeLinger / 2)
		}
	}
}

// close stops following the routes. They keep their last next hop, for the last goodbyes.
func (c *routeCache) close() {
	c.closed = true
	for _, r := range c.byPath {
		r.path.Release()
	}
}
