package cm

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A simulation runs programs that are slow, reject and die at random, on a network that loses,
// duplicates and reorders.
type simulation struct {
	*network
	random *rand.Rand
	agenda []action // By time.
	lives  map[*end]*life
	byQPN  map[ib.QPN]*end
}

type action struct {
	at transport.Time
	do func()
}

// A life is what one end's program has seen.
type life struct {
	peer             *end
	connected, ended bool
}

func (s *simulation) chance(percent int) bool { return s.random.IntN(100) < percent }

func (s *simulation) within(limit time.Duration, do func()) {
	at := s.now.Add(time.Duration(s.random.Int64N(int64(limit))))
	i := sort.Search(len(s.agenda), func(i int) bool { return s.agenda[i].at > at })
	s.agenda = slices.Insert(s.agenda, i, action{at, do})
}

// soon has a program act, mostly at once and sometimes after the peer's timeout.
func (s *simulation) soon(e *end, do func() error) {
	limit := time.Millisecond
	if s.chance(20) {
		limit = 5 * time.Second
	}
	s.within(limit, func() {
		if e.gone {
			return
		}
		if err := do(); !errors.Is(err, syscall.ECONNABORTED) {
			check(s.t, err)
		}
	})
}

func (s *simulation) launch(d datagram) {
	for range 2 {
		limit := time.Millisecond
		if s.chance(20) {
			limit = 3 * time.Second // Longer than time-wait.
		}
		if !s.chance(15) {
			s.within(limit, func() { s.deliver(d) })
		}
		if !s.chance(20) {
			return
		}
	}
}

func (s *simulation) run() {
	for {
		for _, e := range s.ends {
			for _, event := range e.events {
				s.react(e, event)
			}
			e.events = nil
		}
		for _, d := range s.queue {
			s.launch(d)
		}
		s.queue = nil
		if len(s.agenda) > 0 && s.agenda[0].at < s.deadline() {
			next := s.agenda[0]
			s.now, s.agenda = next.at, s.agenda[1:]
			next.do()
		} else if !s.tick() {
			return
		}
	}
}

func (s *simulation) enrol(e *end) {
	s.lives[e], s.byQPN[e.qpn] = &life{}, e
	if s.chance(15) {
		s.within(3*time.Second, e.close)
	}
}

func (s *simulation) react(e *end, event abi.CMEvent) {
	l := s.lives[e]
	switch event.Type {
	case abi.CMConnectRequest:
		s.soon(e, func() error { return s.take(e, event) })
	case abi.CMConnectResponse:
		l.peer = s.byQPN[senderOf(event)]
		s.soon(e, func() error { return s.establish(e) })
	case abi.CMEstablished:
		if e.typ == ib.UD {
			equal(s.t, s.lives[s.byQPN[event.Params.QPN]].peer, e)
			l.ended = true
		} else {
			s.connect(e)
		}
	case abi.CMRejected, abi.CMUnreachable, abi.CMDisconnected:
		if l.ended || l.connected && event.Type != abi.CMDisconnected {
			s.t.Fatalf("QP %d gets the event %d after %+v", e.qpn, event.Type, *l)
		}
		l.ended = true
	default:
	}
}

func (s *simulation) take(listener *end, request abi.CMEvent) error {
	e, err := listener.tryTake(request)
	if err != nil {
		return err
	}
	s.enrol(e)
	l := s.lives[e]
	l.peer = s.byQPN[senderOf(request)]
	s.soon(e, func() error {
		if s.chance(15) {
			return s.reject(e)
		}
		l.ended = l.ended || e.typ == ib.UD
		return e.Accept(s.now, e.params())
	})
	return nil
}

func (s *simulation) reject(e *end) error {
	s.lives[e].ended = true
	return e.Reject(s.now, 0, e.params())
}

func (s *simulation) establish(e *end) error {
	if s.chance(10) {
		return s.reject(e)
	}
	err := e.Establish()
	if err == nil {
		s.connect(e)
	}
	return err
}

func (s *simulation) connect(e *end) {
	l := s.lives[e]
	if l.connected || l.ended {
		s.t.Fatalf("QP %d is connected after %+v", e.qpn, *l)
	}
	l.connected = true
	equal(s.t, s.lives[l.peer].peer, e)
	agree(s.t, e, l.peer)
	if s.chance(30) {
		s.soon(e, func() error { return e.Disconnect(s.now) })
	}
}

// judge requires that every program knows its outcome, and that no connection is half open.
func (s *simulation) judge() (open int) {
	isOpen := func(e *end) bool { return !e.gone && s.lives[e].connected && !s.lives[e].ended }
	for e, l := range s.lives {
		switch {
		case e.gone || l.ended:
		case !l.connected:
			s.t.Fatalf("QP %d still waits, %v", e.qpn, e.state)
		case !isOpen(l.peer):
			s.t.Fatalf("QP %d is connected, but its peer is %v", e.qpn, l.peer.state)
		default:
			open++
		}
	}
	return open
}

func simulate(t *testing.T, seed uint64) (open int, counters [numCounters]uint64) {
	s := &simulation{network: newNetwork(t, seed), random: rand.New(rand.NewPCG(seed, 0)), lives: map[*end]*life{}, byQPN: map[ib.QPN]*end{}}
	hosts := []*host{s.addHost(serverAddress.Addr().String()), s.addHost(clientIP.String())}
	for _, t := range []ib.QPType{ib.RC, ib.UD, 0} { // The last takes UC and XRC.
		hosts[0].newEnd(t).listenOn(serverAddress, 4)
	}
	for range 30 {
		from, t := hosts[s.random.IntN(2)], []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator}[s.random.IntN(4)]
		s.within(5*time.Second, func() { s.enrol(from.dial(t, serverAddress)) })
	}
	s.run()
	open = s.judge()
	s.finish()
	return open, hosts[0].counters
}

func TestBothEndsAgreeOnABadNetwork(t *testing.T) {
	seen := map[string]uint64{}
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			open, counters := simulate(t, seed)
			seen["open"] += uint64(open)
			for c, name := range counterNames {
				seen[name] += counters[c]
			}
		})
	}
	for _, name := range []string{"open", "cm_retries", "cm_duplicates", "cm_rcvd_rejects", "cm_backlog_full"} {
		if seen[name] == 0 {
			t.Errorf("no simulation has reached %s", name)
		}
	}
}
