package budget

import (
	"math"
	"time"
)

// A Flow is a QP's standing with its budget. It must not move. The zero value has joined none, and
// is never held back.
type Flow struct {
	qp     QP
	ready  func()
	tenant *tenant
	share  *share // One of the tenant's two.
	place  node[Flow]

	inFlight int
	promised int    // Room that is kept for its next turn.
	stalled  bool   // What the QP last said.
	onTrial  bool   // It is suspect, and waits for an answer before it lines up again.
	heardAt  uint64 // The tenant's count of stalls when the QP last made progress.
}

// BeginTurn returns the number of packets in flight at which the QP is to be throttled.
func (f *Flow) BeginTurn() (ceiling int) {
	switch {
	case f.tenant == nil:
		return math.MaxInt
	case f.place.list != nil, f.onTrial:
		return 0
	}
	ceiling = f.inFlight + f.promised
	if p := f.share.pool; !p.crowded() {
		ceiling += max(0, f.tenant.host.room(p))
	}
	return ceiling
}

// EndTurn counts what the QP has sent, and puts it in line if it was held back. A turn that was cut
// short, for want of frames, keeps the rest of the room that it had waited for.
func (f *Flow) EndTurn(cutShort bool) {
	if f.tenant == nil {
		return
	}
	inFlight, promised := f.qp.InFlight(), 0
	if cutShort {
		promised = max(0, f.promised-max(0, inFlight-f.inFlight))
	}
	f.hold(inFlight, promised)
	if f.qp.HeldBack() && f.place.list == nil && !f.onTrial {
		f.lineUp()
	}
}

// Received follows packets for the QP. now is a reading of any monotonic clock.
func (f *Flow) Received(now time.Duration) {
	if f.tenant == nil {
		return
	}
	t, delivered := f.tenant, f.inFlight-f.qp.InFlight()
	if (delivered > 0 || f.stalled) && !f.qp.Stalled() {
		f.heardAt = t.stalls
		f.moveTo(&t.live)
		t.host.path.deliver(now, max(delivered, 0), t.host.live.used, f.qp)
	}
	f.Update()
}

// Update follows the QP's timers, and any other change outside its turns.
func (f *Flow) Update() {
	if f.tenant == nil {
		return
	}
	t, before := f.tenant, f.inFlight
	f.hold(f.qp.InFlight(), f.promised)
	f.stalled = f.qp.Stalled()
	if f.stalled && f.share == &t.live {
		t.stalls++
		f.moveTo(&t.stalled)
	}
	if f.onTrial && (f.inFlight < before || f.inFlight == 0) {
		f.onTrial = false
		f.lineUp()
	}
}

// Leave gives up the flow's room and its place in line.
func (f *Flow) Leave() {
	t := f.tenant
	if t == nil {
		return
	}
	if f.place.list != nil {
		f.share.dequeue(f)
	}
	f.hold(0, 0)
	*f = Flow{}
	t.flows--
	if t.flows == 0 {
		t.forget()
	}
}

// suspect reports whether the QP has stalled, or another of its client has since it last made progress.
// Thousands may have lost their peer at once, so each is tried with one packet and not with a turn.
func (f *Flow) suspect() bool { return f.heardAt != f.tenant.stalls }

func (f *Flow) hold(inFlight, promised int) {
	f.share.add(inFlight + promised - f.inFlight - f.promised)
	f.inFlight, f.promised = inFlight, promised
	f.tenant.host.settle()
}

func (f *Flow) lineUp() {
	if f.share == &f.tenant.live {
		f.tenant.host.path.limited = true
	}
	f.share.enqueue(f)
	f.tenant.host.listIfCrowded()
}

// admit takes the flow out of its line, and reports whether it gets a turn.
func (f *Flow) admit() bool {
	f.share.dequeue(f)
	switch {
	case !f.suspect():
		f.hold(f.inFlight, Turn)
	case f.inFlight == 0:
		f.hold(0, 1)
	default:
		f.onTrial = true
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
	f.hold(0, 0)
	f.share = s
	f.hold(inFlight, min(promised, 1))
	if waiting {
		f.lineUp()
	}
}
