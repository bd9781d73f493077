// Package engine runs the QPs of one shard: it takes trains from a port, gives QPs turns to send, and
// keeps their timers.
//
// It has no goroutine, clock, lock or system call of its own. Whoever owns a [Shard] calls
// [Shard.Pass] again and again, from one goroutine at a time, and changes its QPs only inside
// [Shard.Control]. A pass is bounded, allocates nothing once queues have grown to their depth in use,
// and does not grow with idle QPs or clients.
package engine

import (
	"net/netip"
	"time"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

const (
	// recoveryBuffers is how many packets a shard keeps while they wait for a gap to be filled.
	recoveryBuffers = 4096
	// retryTime is the longest sleep while trains wait for room.
	retryTime = 50 * time.Microsecond
)

// Config is what a shard is given by the device around it.
type Config struct {
	Port    link.Port
	State   func() *link.State
	Budgets *budget.Device
	Copier  *memory.Copier
	// Management takes the datagrams for QP 1. It must not block. If it is nil, there is no such QP.
	Management func(transport.Time, *link.Train)
}

// A Shard owns the QPs whose numbers name it. The steps of its pass are in receive.go, doorbell.go,
// timers.go, ack.go and transmit.go.
type Shard struct {
	config Config
	now    transport.Time

	qps     map[ib.QPN]*QP
	groups  map[netip.Addr][]*QP
	clients clientSet
	timers  timerHeap
	budget  *budget.Budget[*Client]
	catchUp budget.CatchUp
	pool    *transport.Pool
	batch   queue.Batch

	rx receiver
	tx transmitter

	counters Counters
}

// New returns a shard without QPs.
func New(c Config) *Shard {
	s := &Shard{
		config: c, qps: map[ib.QPN]*QP{}, groups: map[netip.Addr][]*QP{},
		budget: budget.New[*Client](c.Budgets), pool: transport.NewPool(recoveryBuffers),
	}
	s.rx.deliver, s.batch.TakeDelivery = s.deliver, c.Copier.TakeDelivery
	return s
}

// Batch returns where the queues of the shard's QPs collect what they do.
func (s *Shard) Batch() *queue.Batch { return &s.batch }

// Copier returns what the shard's QPs copy with.
func (s *Shard) Copier() *memory.Copier { return s.config.Copier }

// Progress is what a pass has done.
type Progress struct {
	Worked    bool // It has received or sent something.
	More      bool // A QP is ready for the next pass.
	Streamed  bool // It has sent a long run, so answers to earlier ones may have come meanwhile.
	Completed bool // It has made a completion.
	Placed    bool // It has finished a message in a client's memory, which a program may be watching.
}

// Pass does a bounded amount of each kind of work.
func (s *Shard) Pass(now transport.Time) (p Progress) {
	s.now = now
	sent := s.sendFirst()
	received := s.receive()
	if received > 0 {
		p.Completed, p.Placed = s.batch.Publish(now), s.config.Copier.TakePlaced()
	}
	s.readDoorbells()
	s.fireTimers(transport.Time(s.catchUp.Horizon(time.Duration(now), received, s.rx.backlog)))
	s.releaseDueACKs()
	s.budget.Admit()
	sent += s.transmit()
	s.budget.Admit()
	s.tx.quiet = sent == 0 && !s.hasOutput()
	p.Completed = s.batch.Publish(now) || p.Completed
	p.Worked, p.More = received+sent > 0, !s.tx.ready.empty()
	p.Streamed = sent >= budget.Turn
	return p
}

// sendFirst sends what has been posted to a quiet shard. That is often a reply which someone waits for,
// and what has arrived meanwhile, such as the ACK behind the request, can be handled while it travels.
func (s *Shard) sendFirst() (sent int) {
	if !s.tx.quiet || !s.clients.rung() {
		return 0
	}
	s.readDoorbells()
	s.releaseDueACKs()
	return s.transmit()
}

// Control runs f, which may change QPs, between two passes. The completions and events that f causes
// have been delivered when it returns. A pass should follow soon.
func (s *Shard) Control(now transport.Time, f func()) {
	s.now = now
	f()
	s.batch.Publish(s.now)
	s.budget.Admit()
	s.tx.stalled = false
}

// Deadline returns when the next pass is due if nothing arrives and nothing is posted. It is in the
// past while there is work.
func (s *Shard) Deadline() transport.Time {
	s.timers.refresh()
	due := min(s.timers.next(), s.nextACK())
	switch {
	case s.clients.rung(), s.hasOutput() && !s.tx.stalled:
		return 0
	case s.hasOutput():
		return min(due, s.now.Add(retryTime))
	}
	return due
}

// Census returns how many things the shard keeps for its QPs and clients. Without those it keeps none.
func (s *Shard) Census() int { return len(s.qps) + len(s.groups) + len(s.timers) + s.clients.count }
