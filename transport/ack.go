package transport

import (
	"time"

	"github.com/rxed/rxed/transport/wire"
)

// MaxACKDelay is the longest that a responder delays an ACK.
const MaxACKDelay = 19 * time.Microsecond

const (
	// minPause is the shortest silence that is taken for the end of a burst.
	minPause = 4 * time.Microsecond
	// maxCoalesced is how many packets one ACK waits for at most. It is well inside any
	// requester's window.
	maxCoalesced = 32
	// maxPrompt bounds the run of ACKs that are sent promptly before a delay is tried again.
	maxPrompt = 1024
)

// An acknowledger decides when the one pending ACK or NAK leaves.
//
// A frame costs as much as a small message does, so an ACK is delayed to cover the messages
// that follow. But a requester that waits for each completion sends none, and a delay only slows
// it down. So each time a delay gains nothing, a longer run of ACKs is sent promptly, until two
// requests are seen to share one.
type acknowledger struct {
	ready bool          // Transmit may send it.
	due   Time          // When it is released, if it is delayed; else Never.
	upTo  seq           // The PSN that an ACK carries.
	nak   wire.Syndrome // If not 0, what is sent in place of the ACK.
	nakAt seq
	owed  bool // An ACK has been asked for.

	since    Time // When it was first asked for.
	asked    int  // By how many packets.
	packets  int  // How many it covers.
	messages int

	prompt, promptRun int // ACKs left in this run, and the length of the run.
}

// cover adds a run of SEND and WRITE packets that have been executed, up to the PSN last.
func (a *acknowledger) cover(now Time, last seq, run []wire.Packet) {
	if a.asked == 0 {
		a.since = now
	}
	covered := 0 // By the last of them that asks for an ACK.
	for i := range run {
		if run[i].Opcode.Is(wire.Last) {
			a.messages++
		}
		if run[i].AckReq {
			a.asked, covered = a.asked+1, a.packets+i+1
		}
	}
	a.upTo, a.packets = last, a.packets+len(run)
	if covered == 0 {
		return
	}
	a.owed = true
	switch limit := a.since.Add(MaxACKDelay); {
	case a.ready:
	case covered >= maxCoalesced, a.asked == 1 && a.prompt > 0:
		// Not quite at once, so that the owner can let a reply to the message go first.
		a.due = min(now+1, limit)
	case a.asked == 1:
		a.due = limit
	default:
		gap := now.Sub(a.since) / time.Duration(a.asked-1)
		a.due = min(now.Add(max(minPause, 3*gap)), limit)
	}
}

func (a *acknowledger) release() { a.ready, a.due = a.owed || a.nak != 0, Never }

// repeat acknowledges a duplicate at once.
func (a *acknowledger) repeat(s seq) {
	if !a.owed || s > a.upTo {
		a.upTo = s
	}
	a.owed = true
	a.release()
}

// refuse sends a NAK at once. It acknowledges all that came before it.
func (a *acknowledger) refuse(at seq, s wire.Syndrome) {
	a.nak, a.nakAt = s, at
	a.release()
}

// cancelNAK withdraws a NAK that has not left yet.
func (a *acknowledger) cancelNAK() {
	if a.nak != 0 {
		a.nak = 0
		a.release()
	}
}

// clear forgets what is pending.
func (a *acknowledger) clear() {
	*a = acknowledger{due: Never, prompt: a.prompt, promptRun: a.promptRun}
}

// learn notes whether the ACK that is leaving gained from its delay.
func (a *acknowledger) learn() {
	switch {
	case a.asked > 1:
		a.prompt, a.promptRun = 0, 0
	case a.asked == 0:
	case a.prompt > 0:
		a.prompt--
	default:
		a.prompt = a.promptRun
		a.promptRun = min(max(1, 4*a.promptRun), maxPrompt)
	}
}

func (r *responder) transmitACK(out *output) {
	a, p := &r.ack, &out.add(1)[0]
	r.respond(p, wire.Acknowledge, a.upTo, r.msn)
	if a.nak != 0 {
		p.PSN, p.Syndrome = a.nakAt.psn(), a.nak
	}
	switch _, rnr := p.Syndrome.RNRTimer(); {
	case p.Syndrome == wire.ACK:
		r.qp.count(sentACKs)
		r.qp.cfg.Counters.n[ackedMessages] += uint64(a.messages)
		a.learn()
	case rnr:
		r.qp.count(sentRNRs)
	case p.Syndrome == wire.NAKSequence:
		r.qp.count(sentSequenceNAKs)
	}
	a.clear()
}
