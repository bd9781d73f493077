package engine

import (
	"bytes"
	"math"
	"slices"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// These bound the trains that a shard holds for one paused client, and for all.
	maxHeldForClient = 8 << 20
	maxHeldForAll    = 4 * maxHeldForClient
	// heldPacketSize is about what a held packet takes beside its frame.
	heldPacketSize = 128
)

// A pause is a time in which a client's memory is out of reach. Its QPs send nothing, their timers stand
// still, and what arrives for them is held.
type pause struct {
	on        bool
	waiting   []*QP // Those that have missed a turn, a timer or a train.
	heldBytes int
}

// Pause keeps the shard away from a client's memory until Resume.
func (*Shard) Pause(c *Client) { c.pause.on = true }

// Resume lets the QPs of a client make up for a pause.
func (s *Shard) Resume(c *Client) {
	ended := c.pause
	c.pause, s.rx.heldBytes = pause{}, s.rx.heldBytes-ended.heldBytes
	for _, q := range ended.waiting {
		held := q.held
		q.awaitsResume, q.held = false, nil
		for i := range held {
			s.handle(q, &held[i])
		}
		if s.qps[q.number] == q {
			s.tx.ready.pushWoken(q)
			s.timers.schedule(q)
		}
	}
}

func (q *QP) awaitResume() {
	if !q.awaitsResume {
		q.awaitsResume = true
		q.client.pause.waiting = append(q.client.pause.waiting, q)
	}
}

// missTurn gives back the room that was kept for the turn of a paused QP.
func (q *QP) missTurn() {
	q.awaitResume()
	q.transport.Limit(math.MaxInt)
	q.flow.EndTurn(false)
}

// hold keeps a copy of a train for a paused QP, and reports whether the train has to wait. ACKs need no
// memory, and free room that other clients can use.
func (s *Shard) hold(q *QP, t *link.Train) bool {
	if q.held == nil && !slices.ContainsFunc(t.Packets, func(p wire.Packet) bool { return p.Opcode.On(wire.RC) != wire.Acknowledge }) {
		return false
	}
	size := t.Bytes + len(t.Packets)*heldPacketSize
	if q.client.pause.heldBytes+size > maxHeldForClient || s.rx.heldBytes+size > maxHeldForAll {
		s.counters.paused += uint64(len(t.Packets))
		return true
	}
	kept := link.Train{Envelope: t.Envelope, Packets: slices.Clone(t.Packets), Bytes: t.Bytes}
	kept.Envelope.IP, kept.Envelope.Packet = bytes.Clone(t.Envelope.IP), nil
	for i := range kept.Packets {
		kept.Packets[i].Payload = bytes.Clone(kept.Packets[i].Payload)
	}
	q.awaitResume()
	q.held = append(q.held, kept)
	s.rx.heldBytes += size
	q.client.pause.heldBytes += size
	return true
}
