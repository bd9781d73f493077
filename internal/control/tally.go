package control

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
)

// maxOuterTallies bounds the work that a client can cause by nesting tallies.
const maxOuterTallies = 8

// A tally adds up what some sessions' QPs send. A nil one counts nothing.
type tally struct {
	id    abi.TallyID
	outer *tally // The one that its reader had joined, which counts the same QPs too.

	mu   sync.Mutex
	live map[*nic.QP]struct{}
	gone uint64 // The packets of the others.
}

func init() {
	onConnection(abi.Configure, (*session).configure)
	onConnection(abi.ReadTally, (*session).readTally)
}

func (s *session) configure(r abi.Settings) (abi.Empty, error) {
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.staleIsENOENT, s.tally = r.StaleIsENOENT, s.server.tallies[r.Tally]
	return abi.Empty{}, nil
}

func (s *session) readTally(abi.Empty) (abi.Tally, error) {
	if s.ownTally == nil {
		s.ownTally = &tally{id: abi.TallyID(rand.Uint64() | 1), live: map[*nic.QP]struct{}{}}
		if s.tally.depth() <= maxOuterTallies {
			s.ownTally.outer = s.tally
		}
		s.server.mu.Lock()
		s.server.tallies[s.ownTally.id] = s.ownTally
		s.server.mu.Unlock()
	}
	return abi.Tally{ID: s.ownTally.id, SentPackets: s.ownTally.sum()}, nil
}

func (t *tally) depth() (n int) {
	for ; t != nil; t = t.outer {
		n++
	}
	return n
}

func (t *tally) add(q *nic.QP) {
	for ; t != nil; t = t.outer {
		t.mu.Lock()
		t.live[q] = struct{}{}
		t.mu.Unlock()
	}
}

// retire keeps only the count of a QP that has been closed.
func (t *tally) retire(q *nic.QP) {
	if t == nil {
		return
	}
	for sent := q.SentPackets(); t != nil; t = t.outer {
		t.mu.Lock()
		delete(t.live, q)
		t.gone += sent
		t.mu.Unlock()
	}
}

func (t *tally) sum() uint64 {
	t.mu.Lock()
	sent, live := t.gone, slices.Collect(maps.Keys(t.live))
	t.mu.Unlock()
	for _, q := range live {
		sent += q.SentPackets()
	}
	return sent
}
