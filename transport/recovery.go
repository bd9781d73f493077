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

const (
	maxRepairRun = 32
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
	probing           // Something may be.
)

type recovery struct {
	episode  episode
	left     int  // Packets of the repair still to send,
	run      int  // out of so many.
	fixed    seq  // The end of what the repair has sent.
	mark     seq  // What had been sent when it began.
	discards bool // The peer discarded in the last episode, so new packets wait for this one.

	probeAt Time
	probes  uint8 // Since the last progress.

	// What is known from responses that arrived beyond a missing one.
	early stash
	seen  seq // The peer has executed all before it.
	nakAt seq // The peer lacks it; or -1.
}

func (r *requester) selective() bool { return r.qp.cfg.Recovery != nil }

// repairUnderway reports whether the oldest unacknowledged PSN is about to be, or has just been,
// sent again.
func (r *requester) repairUnderway() bool {
	return r.next == r.unacked || r.episode != noEpisode && (r.left > 0 || r.unacked < r.fixed)
}

// repair sends n packets again, from the oldest unacknowledged, ahead of any new ones.
func (r *requester) repair(e episode, n int) {
	r.episode, r.left, r.run, r.fixed, r.mark = e, n, n, r.unacked, r.next
	r.probeAt, r.blocked = Never, true
	r.congestion.cancelSample()
}

// transmitRepair writes the repair's next packet, or returns 0 if that has become needless.
func (r *requester) transmitRepair(now Time, b []byte) int {
	at := max(r.fixed, r.unacked)
	i := r.ring.head
	for i != r.started && r.ring.at(i).end <= at {
		i++
	}
	if at >= r.next || r.ring.at(i).failed() {
		r.left = 0
		r.armProbe(now)
		return 0
	}
	w, end := r.ring.at(i), at+1
	if w.op.class == classAnswered {
		end = r.repairEnd(w, at)
		w.split = w.split || end < w.end
	}
	if r.left--; end >= r.next {
		r.left = 0
	}
	n := r.encode(w, at, end, r.left == 0, b)
	if n == 0 {
		r.left = 0
		r.abandonUnreadable(w)
		return 0
	}
	r.fixed = end
	r.countResent()
	if r.left == 0 && (r.episode == repairing || r.congestion.smoothed == 0) {
		r.congestion.startSample(now, at, false)
	}
	if r.armProbe(now); r.deadline == Never {
		r.startTimer(now)
	}
	return n
}

// repairEnd returns where the repair of a READ or atomic ends. Only a READ that the peer is known
// to have executed may be repeated in part.
//
// A probe asks for little, since the peer may only be slow. Soft-RoCE would finish its reply and
// then answer each probe in full, while the next request times out.
func (r *requester) repairEnd(w *request, at seq) seq {
	switch {
	case !r.early.empty() && r.early.first.seq > at:
		return min(r.early.first.seq, w.end)
	case r.episode == probing && at > w.first:
		return min(at+maxRepairRun, w.end)
	case r.episode == probing && w.end-at > maxWindow:
		r.probes = maxProbes // It has to be asked for whole, so this probe is the last.
	}
	return w.end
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
	run := 1
	if r.episode != noEpisode && r.unacked == r.fixed {
		run = min(2*r.run, maxRepairRun)
	} else {
		r.discards = false
	}
	r.repairLoss(now, run)
}

func (r *requester) repairLoss(now Time, run int) {
	if r.spendRetry() {
		r.congestion.measureRoughly(now)
		r.congestion.lost(r.unacked, r.next)
		r.repair(repairing, run)
	}
}

// reviewRepair follows an ACK that made progress, and learns from it what the peer still lacks.
func (r *requester) reviewRepair() {
	if r.episode == noEpisode || r.left > 0 || r.unacked < r.fixed {
		return
	}
	switch exact := r.unacked == r.fixed; {
	case r.unacked >= r.mark:
		r.episode = noEpisode
	case r.unacked == r.next-1:
		// Our responder stops short of a message's last packet here: see acknowledgeFar.
		r.repair(probing, 1)
	case !exact && r.episode == probing && !r.congestion.calm():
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
	case !isAcknowledge && s-r.unacked > maxAhead:
		r.qp.count(fallbacks)
		r.congestion.lost(r.unacked, r.next)
		r.responseLost()
		return
	case isAcknowledge && p.Syndrome == wire.NAKSequence:
		r.nakAt = s
	case isAcknowledge:
	case !r.early.add(&r.qp.cfg, s, p):
		r.qp.count(ignoredResponses)
	case r.episode != noEpisode && r.left == 0 && s < r.fixed:
		r.repair(repairing, 1) // This is the repair's own answer, and the start of that is lost too.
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
		if p := r.early.take(r.qp.cfg.Recovery, r.unacked); p != nil {
			r.takeAnswer(now, p)
			continue
		}
		switch {
		case !complete && !r.repairUnderway():
			r.qp.count(impliedNAKs)
			r.repairLoss(now, 1)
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
	if r.episode == noEpisode || r.unacked != r.fixed {
		r.rewound = false
		r.repair(probing, 1)
		return
	}
	// The last repair brought its own answer and nothing else, so all after it is missing.
	r.qp.count(fallbacks)
	r.congestion.lost(r.unacked, r.next)
	deadline := r.deadline
	r.rewind()
	r.deadline = deadline
}
