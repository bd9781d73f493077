package budget

import (
	"math"
	"time"
)

// A Flow is a QP's use of a budget. It must not move. The zero value has joined none, and
// is never held back.
type Flow struct {
	qp      QP
	ready   func()
	account *account
	share   *share // One of the account's two.
	place   node[Flow]

	inFlight     int
	promised     int    // Room that is kept for its next turn.
	needs        int    // What its next packet will take of that: a READ request takes room for all its responses.
	stalled      bool   // What the QP last said.
	awaitsAnswer bool   // It is unconfirmed, and waits for an answer before it queues again.
	heardAt      uint64 // The account's count of stalls when the QP last made progress.
}

// BeginTurn returns the number of packets in flight at which the QP is to be throttled.
func (f *Flow) BeginTurn() (ceiling int) {
	switch {
	case f.account == nil:
		return math.MaxInt
	case f.place.list != nil, f.awaitsAnswer:
		return 0
	}
	ceiling = f.inFlight + f.promised
	if p := f.share.pool; !p.hasWaiters() {
		ceiling += max(0, f.account.host.room(p))
	}
	return ceiling
}

// EndTurn counts what the QP has sent, and queues it if it was held back. A turn that was cut
// short, for want of frames, keeps the rest of the room that it had waited for.
func (f *Flow) EndTurn(cutShort bool) {
	if f.account == nil {
		return
	}
	inFlight, promised := f.qp.InFlight(), 0
	if cutShort {
		promised = max(0, f.promised-max(0, inFlight-f.inFlight))
	}
	f.setUse(inFlight, promised)
	f.needs = f.qp.HeldBackPSNs()
	if f.needs > 0 && f.place.list == nil && !f.awaitsAnswer {
		f.enqueue()
	}
}

// Received follows packets for the QP. now is a reading of any monotonic clock.
func (f *Flow) Received(now time.Duration) {
	if f.account == nil {
		return
	}
	t, delivered := f.account, f.inFlight-f.qp.InFlight()
	if (delivered > 0 || f.stalled) && !f.qp.Stalled() {
		f.heardAt = t.stalls
		f.moveTo(&t.live)
		t.host.path.deliver(now, t.host.ring.drainedAt, max(delivered, 0), t.host.live.used, f.qp)
	}
	f.Update()
}

// Update follows the QP's timers, and any other change outside its turns.
func (f *Flow) Update() {
	if f.account == nil {
		return
	}
	before := f.inFlight
	f.setUse(f.qp.InFlight(), f.promised)
	f.stalled = f.qp.Stalled()
	if f.stalled {
		f.Suspend()
	}
	if f.awaitsAnswer && (f.inFlight < before || f.inFlight == 0) {
		f.awaitsAnswer = false
		f.enqueue()
	}
}

// Suspend counts the flow among the stalled ones until its QP makes progress again.
func (f *Flow) Suspend() {
	if t := f.account; t != nil && f.share == &t.live {
		t.stalls++
		f.moveTo(&t.stalled)
	}
}

// Leave gives up the flow's room and its place in the queue.
func (f *Flow) Leave() {
	t := f.account
	if t == nil {
		return
	}
	if f.place.list != nil {
		f.share.dequeue(f)
	}
	f.setUse(0, 0)
	*f = Flow{}
	t.flows--
	if t.flows == 0 {
		t.forget()
	}
}

// unconfirmed reports whether the QP has stalled, or another of its client has since it last made progress.
// Thousands may have lost their peer at once, so each is tried with one packet and not with a turn.
func (f *Flow) unconfirmed() bool { return f.heardAt != f.account.stalls }

func (f *Flow) setUse(inFlight, promised int) {
	f.share.add(inFlight + promised - f.inFlight - f.promised)
	f.inFlight, f.promised = inFlight, promised
	f.account.host.settle()
}

func (f *Flow) enqueue() {
	if f.share == &f.account.live {
		f.account.host.path.limited = true
	}
	f.share.enqueue(f)
	f.account.host.listIfWaitedFor()
}

// admit takes the flow out of its queue, and reports whether it gets a turn.
func (f *Flow) admit() bool {
	f.share.dequeue(f)
	switch {
	case !f.unconfirmed():
		f.setUse(f.inFlight, max(Turn, f.needs))
	case f.inFlight == 0:
		f.setUse(0, max(1, f.needs))
	default:
		f.awaitsAnswer = true
		return false
	}
	f.ready()
	return true
}

func (f *Flow) moveTo(s *share) {
	if f.share == s {
		return
	}
	waiting, inFlight, promised := f.place.list != nil, f.inFlight, f.promised
	if waiting {
		f.share.dequeue(f)
	}
	f.setUse(0, 0)
	f.share = s
	f.setUse(inFlight, min(promised, 1))
	if waiting {
		f.enqueue()
	}
}
