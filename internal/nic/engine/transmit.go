package engine

import (
	"math"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/budget"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// trainsPerPass is how many full trains' worth of packets a pass sends. A turn is one train.
	trainsPerPass = 2
	// maxVisits bounds the turns of a pass, since a QP that finds no room stays ready.
	maxVisits = 64
)

// A transmitter is the sending half of a shard.
type transmitter struct {
	ready       readyQueue
	delayedACKs []*QP
	backlog     bool // The port has trains that it could not send yet.
	stalled     bool // The last pass had packets to send and no room for any.
	quiet       bool // The last pass sent nothing, and left nothing to send.

	run     [link.MaxTrain]wire.Packet
	staging [link.MaxTrain * transport.MaxPacket]byte // For the payloads that memory does not lend.
}

func (s *Shard) hasOutput() bool { return !s.tx.ready.empty() || s.tx.backlog }

// transmit gives QPs their turns and flushes the port once. It returns the number of packets.
func (s *Shard) transmit() (sent int) {
	if !s.hasOutput() {
		s.tx.stalled = false
		return 0
	}
	s.budget.SetDepth(s.config.Port.Depth())
	if s.tx.backlog {
		s.flush()
	}
	if len(s.tx.delayedACKs) > 0 {
		sent = s.takeTurns(0, shortBatch)
		if !s.tx.ready.empty() {
			s.releaseACKs(transport.Never)
		}
	}
	sent = s.takeTurns(sent, math.MaxInt)
	if sent > 0 {
		s.flush()
	}
	s.tx.stalled = sent == 0 && s.hasOutput()
	return sent
}

func (s *Shard) flush() { s.tx.backlog = s.config.Port.Flush() }

// takeTurns goes round the ready QPs, until the pass has sent limit packets or all that it may. It
// returns the count that it has reached.
func (s *Shard) takeTurns(sent, limit int) int {
	for visits := 0; sent < limit && visits < maxVisits && !s.tx.ready.empty(); visits++ {
		q := s.tx.ready.pop()
		if q.client.pause.on {
			q.missTurn()
			continue
		}
		if q.posted {
			q.posted = false
			q.transport.Posted()
		}
		room := s.room(q)
		if room > 0 && limit == math.MaxInt {
			limit = trainsPerPass * max(room, budget.Turn)
		}
		n, more := s.turn(q, min(room, limit-sent))
		if more && n >= budget.Turn/2 && !q.datagrams {
			if rest := s.room(q); rest < room {
				rest, more = s.turn(q, rest)
				n += rest
			}
		}
		sent += n
		if more {
			s.tx.ready.pushBack(q)
		}
		s.timers.schedule(q)
	}
	return sent
}

// room returns how long a train the port takes of a QP now.
func (s *Shard) room(q *QP) int {
	if q.path == nil {
		return 1
	}
	return s.config.Port.Room(q.path, q.destQP)
}

// turn sends up to limit packets of one QP, and reports whether it may have more.
func (s *Shard) turn(q *QP, limit int) (sent int, more bool) {
	switch {
	case limit <= 0:
		return 0, true
	case q.datagrams:
		// Each has its own destination, and only a QP whose last one was full waits for that.
		for sent < limit && s.room(q) > 0 {
			if s.sendRun(q, 1) == 0 {
				return sent, false
			}
			sent++
		}
		return sent, true
	case q.path == nil:
		return 0, false
	}
	q.transport.Limit(q.flow.BeginTurn())
	sent = s.sendRun(q, limit)
	more = sent == limit
	q.flow.EndTurn(more && sent < budget.Turn)
	q.owesACK = q.owesACK && more && sent < budget.Turn
	return sent, more
}

// sendRun sends up to limit packets of a QP as one train, and returns their number.
func (s *Shard) sendRun(q *QP, limit int) int {
	n := q.transport.TransmitRun(s.now, s.tx.run[:limit], s.tx.staging[:])
	if n > 0 {
		q.destQP = s.tx.run[0].DestQP
		countSent(&q.traffic, n, s.send(q.path, s.tx.run[:n]))
	}
	return n
}

// send is the one way out of a shard. It returns the size of the frames.
func (s *Shard) send(path *link.Path, train []wire.Packet) int {
	bytes := s.config.Port.Send(path, train)
	countSent(&s.counters.traffic, len(train), bytes)
	return bytes
}

// SendManagement sends a datagram of QP 1, behind all that the shard has sent the same way.
func (s *Shard) SendManagement(path *link.Path, p *wire.Packet) {
	s.tx.run[0] = *p
	s.send(path, s.tx.run[:1])
	s.flush()
}
