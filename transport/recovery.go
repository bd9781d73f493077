package transport

import "github.com/rxed/rxed/transport/wire"

// This file is how a requester recovers from loss without going back N, with standard packets.
//
// A NAK names one missing PSN, and the requester repairs just that. A responder that kept what
// followed answers with an ACK or a NAK further on. One that discarded it answers with an ACK of
// exactly that PSN, and only then does the requester go back N. Responses that arrive beyond a
// missing one are kept, and a READ is repeated for the hole alone.
//
// When nothing comes for a few round trips, the requester probes: it repairs the oldest PSN,
// which draws an answer whether the request, a NAK or an ACK was lost.
//
// docs/congestion.md has the table of its states.

const (
	// maxRepairRun is the longest repair that may leave as a burst.
	maxRepairRun = 32
	// On a long path, all that is outstanding is resent if it looks to have more than maxHoles holes,
	// since each costs a round trip.
	maxHoles = 4
	// After maxProbes without progress only the ACK timer is left.
	maxProbes = 8
	// After lostAfterProbes, what is outstanding no longer counts as being in the network.
	lostAfterProbes = 3
)

// An episode is why a requester last sent a repair.
type episode uint8

const (
	noEpisode episode = iota
	repairing         // Something is known to be lost.
	probing           // Something may be lost.
)

type recovery struct {
	episode       episode
	repairRun     seq  // How many PSNs the repair is to resend.
	repairLeft    seq  // How many of those have not left yet.
	repairedTo    seq  // The end of what the repair has sent.
	recoveryPoint seq  // The end of what had been sent when the repair began.
	resentWholeTo seq  // The end of the last repair that resent a whole flight.
	discards      bool // The peer discarded in the last episode, so new packets wait for this one.

	probeAt Time
	probes  uint8 // Since the last progress.

	// What is known from responses that arrived beyond a missing one.
	early stash
	seen  seq // The peer has executed all before this PSN.
	nakAt seq // The peer lacks this PSN; or -1.
}

// unanswered reports whether the peer has been silent for so long that nothing is left in the
// network. The first probes of a connection are far apart, so one fewer is enough.
func (r *requester) unanswered() bool {
	return r.timedOut || r.probes >= lostAfterProbes || r.probes == lostAfterProbes-1 && r.congestion.smoothed == 0
}

func (r *requester) selective() bool { return r.qp.cfg.Recovery != nil }

// repairUnderway reports whether the oldest unacknowledged PSN is about to be, or has just been,
// sent again.
func (r *requester) repairUnderway() bool {
	return r.next == r.unacked || r.episode != noEpisode && (r.repairLeft > 0 || r.unacked < r.repairedTo)
}

// repair sends n PSNs again, from the oldest unacknowledged, ahead of any new ones.
func (r *requester) repair(e episode, n seq) {
	r.episode, r.repairLeft, r.repairRun, r.repairedTo, r.recoveryPoint = e, n, n, r.unacked, r.next
	r.probeAt, r.blocked = Never, true
	r.congestion.cancelSample()
}

// transmitRepair adds the repair's next packet to a run, unless that has become needless.
func (r *requester) transmitRepair(now Time, out *output) bool {
	at := max(r.repairedTo, r.unacked)
	var w *request
	if at < r.next {
		w = r.ring.search(r.started, func(w *request) bool { return w.end > at })
	}
	if w == nil || w.failed() {
		r.repairLeft = 0
		r.armProbe(now)
		return false
	}
	end := at + 1
	if w.op.class == classAnswered {
		end = r.repairEnd(at)
		r.notePart(at, end)
	}
	r.repairLeft = max(0, min(r.repairLeft-(end-at), r.next-end))
	if !r.emitAgain(out, w, at, end, r.repairLeft%ackInterval == 0) {
		r.repairLeft = 0
		r.abandonUnreadable(w)
		return false
	}
	r.repairedTo = end
	r.countResent(1)
	r.congestion.spacer.sent(now, end-at)
	if r.repairLeft == 0 && r.episode == repairing {
		r.congestion.startSample(now, at, false)
	}
	r.armProbe(now)
	if r.deadline == Never {
		r.startTimer(now)
	}
	return true
}

// repairEnd returns where the repair of a READ or atomic ends, which is never beyond its part. Only
// a part that the peer is known to have executed may be repeated in pieces.
//
// A probe asks for little, since the peer may only be slow. Soft-RoCE would finish its reply and
// then answer each probe in full, while the next request times out.
func (r *requester) repairEnd(at seq) seq {
	p := r.partAt(at)
	end := min(p.end, r.next)
	switch {
	case r.repairRun > maxRepairRun:
	case !r.early.empty() && r.early.first.seq > at:
		return min(r.early.first.seq, end)
	case r.episode == probing && at > p.first:
		return min(at+maxRepairRun, end)
	case r.episode == probing && end-at > baseWindow:
		r.probes = maxProbes // It has to be asked for whole, so this probe is the last.
	}
	return end
}

// repairAfterNAK answers a sequence NAK of the oldest unacknowledged PSN.
func (r *requester) repairAfterNAK(now Time) {
	if r.repairUnderway() {
		if r.episode == probing {
			r.episode = repairing
		}
		return
	}
	// A hole that goes on after its repair is a burst, or a peer that discards and coalesces.
	run := seq(1)
	if r.episode != noEpisode && r.unacked == r.repairedTo {
		run = min(2*r.repairRun, maxRepairRun)
	} else {
		r.discards = false
	}
	r.repairLoss(now, run, r.next)
}

// repairLoss resends at least run PSNs. There may be further holes before the PSN horizon.
func (r *requester) repairLoss(now Time, run, horizon seq) {
	if !r.spendRetry() {
		return
	}
	c := &r.congestion
	c.measureRoughly(now, r.unacked)
	burst := run
	if !r.early.empty() {
		burst = r.early.first.seq - r.unacked
	}
	if r.unacked < r.resentWholeTo {
		// Resending it all hides how much was lost, but chance seldom takes the same packet twice.
		burst = max(burst, congestedBurst)
	}
	c.lost(r.unacked, burst, r.next)
	c.backoff = 0 // The silence before any probe was a loss, and not a slow peer.
	sameFlight := r.episode != noEpisode && r.unacked < r.recoveryPoint
	doubtful, apart := horizon-r.unacked, r.unacked-r.repairedTo+1
	if sameFlight && c.onLongPath() && min(doubtful, c.bandwidthDelay()) > maxHoles*apart {
		run = max(run, min(doubtful, c.window))
		r.resentWholeTo = r.unacked + run
	}
	r.repair(repairing, run)
}

// reviewRepair follows an ACK that made progress, and learns from it what the peer still lacks.
func (r *requester) reviewRepair() {
	if r.episode == noEpisode || r.repairLeft > 0 || r.unacked < r.repairedTo {
		return
	}
	switch exact := r.unacked == r.repairedTo; {
	case r.unacked >= r.recoveryPoint:
		r.episode = noEpisode
	case r.unacked == r.next-1:
		// Our responder stops short of a message's last packet here: see acknowledgeFar.
		r.repair(probing, 1)
	case !exact && r.episode == probing && !r.congestion.lossFree():
		// The probe was a duplicate, so an answer was lost. It was probably the NAK for this PSN.
		r.repair(repairing, 1)
	case !exact:
		r.episode, r.discards = noEpisode, false
	case r.episode == repairing:
		r.qp.count(fallbacks)
		r.rewind()
		r.discards = true
	}
	// An exact ACK after a probe may only be a late one. If no more follow, probe will see that.
}

// handleEarly takes a response for the PSN s that acknowledges all before covered, when an earlier
// response is missing or has been.
func (r *requester) handleEarly(now Time, s, covered seq, p *wire.Packet) {
	isAcknowledge := p.Opcode.On(wire.RC) == wire.Acknowledge
	switch {
	case r.rewound || r.rnrWait:
		r.qp.count(ignoredResponses)
		return
	case !isAcknowledge && !r.early.reaches(r.unacked, s):
		r.qp.count(fallbacks)
		r.congestion.lost(r.unacked, s-r.unacked, r.next)
		r.responseLost()
		return
	case isAcknowledge && p.Syndrome == wire.NAKSequence:
		r.nakAt = s
	case isAcknowledge:
	case !r.early.add(&r.qp.cfg, s, p):
		r.qp.count(ignoredResponses)
	case r.episode != noEpisode && r.repairLeft == 0 && s < r.repairedTo && (r.repairRun <= maxRepairRun || s < r.seen):
		r.repair(repairing, 1) // The repair's own answer has come without its start.
	default:
		r.startTimer(now) // The repair's answer may be in a long queue, behind these responses.
	}
	r.seen = max(r.seen, covered)
	r.catchUp(now)
}

// catchUp uses the responses that were kept, and asks for the first that is still missing.
func (r *requester) catchUp(now Time) {
	for !r.stopped() {
		complete := r.acknowledge(now, max(r.seen, r.unacked))
		if r.stopped() {
			return
		}
		if run := r.early.take(r.qp.cfg.Recovery, r.unacked); run != nil {
			r.takeAnswers(now, run)
			continue
		}
		switch {
		case !complete && !r.repairUnderway():
			r.qp.count(impliedNAKs)
			r.repairLoss(now, 1, r.seen)
		case r.nakAt == r.unacked:
			r.nakAt = -1
			r.takeNAK(now, wire.NAKSequence)
		}
		return
	}
}

// forgetEarly is for going back N, after which everything comes again.
func (r *requester) forgetEarly() {
	r.early.clear(r.qp.cfg.Recovery)
	r.recovery = recovery{probeAt: Never, probes: r.probes, discards: r.discards, seen: -1, nakAt: -1}
	r.congestion.cancelSample()
}

func (r *requester) armProbe(now Time) {
	r.probeAt = Never
	if r.expectsAnswer() && r.probes < maxProbes && r.selective() {
		r.probeAt = now.Add(r.congestion.probeTime())
	}
}

// probe acts on silence. It spends no retry and leaves the ACK timer alone.
func (r *requester) probe() {
	r.qp.count(sentProbes)
	r.probes++
	r.congestion.backOff()
	if r.episode == noEpisode || r.unacked != r.repairedTo {
		r.rewound = false
		r.repair(probing, 1)
		return
	}
	// The last repair brought its own answer and nothing else, so all after it is missing.
	r.qp.count(fallbacks)
	r.congestion.lost(r.unacked, r.next-r.unacked, r.next)
	deadline := r.deadline
	r.rewind()
	r.deadline = deadline
}
