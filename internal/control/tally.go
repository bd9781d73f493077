package control

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
)

// A tally adds up what some sessions' QPs send. A nil one counts nothing.
type tally struct {
	id abi.TallyID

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
		s.server.mu.Lock()
		s.server.tallies[s.ownTally.id] = s.ownTally
		s.server.mu.Unlock()
	}
	return abi.Tally{ID: s.ownTally.id, SentPackets: s.ownTally.sum()}, nil
}

func (t *tally) add(q *nic.QP) {
	if t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.live[q] = struct{}{}
	}
}

// retire keeps only the count of a QP that has been closed.
func (t *tally) retire(q *nic.QP) {
	if t != nil {
		sent := q.SentPackets()
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.live, q)
		t.gone += sent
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
