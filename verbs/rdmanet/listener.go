package rdmanet

import (
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/rxed/rxed/verbs"
)

const (
	backlog = 4096
	// The connections of a session differ in the dialer's port. One has the session's own, and the
	// listener gives the others these, which the connection manager does not hand out.
	firstSparePort, sparePorts = 1024, 32768 - 1024
)

// A listener holds the connections that wait for Accept. listen.go brings it sessions.
type listener struct {
	place
	settings
	addr    netip.AddrPort
	ready   chan *Conn
	ctx     context.Context // Its cause is why no more connections will come.
	stop    context.CancelCauseFunc
	running sync.WaitGroup

	mu       sync.Mutex
	sessions map[*session]struct{}
	peers    map[netip.AddrPort]*Conn
	waiting  int // Connections that are being opened or are ready.
	lastPort int
}

func newListener(p place, s settings) *listener {
	return &listener{place: p, settings: s, ready: make(chan *Conn, backlog), sessions: map[*session]struct{}{}, peers: map[netip.AddrPort]*Conn{}}
}

func (l *listener) full() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.waiting == backlog
}

// adopt starts a session.
func (l *listener) adopt(s *session) {
	l.mu.Lock()
	l.sessions[s] = struct{}{}
	l.mu.Unlock()
	s.run(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.sessions, s)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.shared():
	case l.admit(s.only) == 0:
		l.offer(s.only)
	default:
		s.forget(s.only)
	}
}

// answer replies to a frameOpen. The session is locked, here and for admit, offer and release.
func (l *listener) answer(s *session, id connID) {
	c := s.newConn(id)
	if refusal := l.admit(c); refusal != 0 {
		s.tell(header{id, frameRefuse, int(refusal)})
		s.forget(c)
		return
	}
	s.tell(header{id, frameAccept, int(c.remote.Port())})
}

// admit gives a connection a place in the backlog and a remote address that no other has, or says why not.
func (l *listener) admit(c *Conn) verbs.RejectReason {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return verbs.RejectNoListener
	}
	for tries := 0; l.waiting < backlog && tries <= sparePorts; tries++ {
		if l.peers[c.remote] == nil {
			l.peers[c.remote] = c
			l.waiting++
			return 0
		}
		l.lastPort = (l.lastPort + 1) % sparePorts
		c.remote = netip.AddrPortFrom(c.remote.Addr(), uint16(firstSparePort+l.lastPort))
	}
	return verbs.RejectBusy
}

// offer hands Accept a connection that has been admitted.
func (l *listener) offer(c *Conn) {
	l.mu.Lock()
	listening := l.ctx.Err() == nil
	if listening {
		c.opening = false
		l.ready <- c
	}
	l.mu.Unlock()
	if !listening {
		c.abandon()
	}
}

// release undoes admit, if that has succeeded.
func (l *listener) release(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.peers[c.remote] != c {
		return
	}
	delete(l.peers, c.remote)
	if c.opening {
		l.waiting--
	}
}

func (l *listener) Accept() (net.Conn, error) {
	if l.ctx.Err() == nil {
		select {
		case c := <-l.ready:
			l.mu.Lock()
			defer l.mu.Unlock()
			l.waiting--
			return c, nil
		case <-l.ctx.Done():
		}
	}
	return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: context.Cause(l.ctx)}
}

// Close leaves the connections that Accept has returned open.
func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	l.running.Wait()
	l.mu.Lock() // No offer is under way after this.
	remaining := slices.Collect(maps.Keys(l.sessions))
	l.mu.Unlock()
	for _, s := range remaining {
		s.mu.Lock()
		s.retire()
		s.mu.Unlock()
	}
	for {
		select {
		case c := <-l.ready:
			c.session.mu.Lock()
			c.abandon()
			c.session.mu.Unlock()
		default:
			return nil
		}
	}
}

func (l *listener) Addr() net.Addr { return Addr{l.addr} }
