package budget

import "time"

const (
	// hostTime is the part of a round trip that may be spent in the hosts, and so in their rings.
	hostTime = 250 * time.Microsecond
	// After staleTime without an answer, the path may be another one.
	staleTime = time.Second
)

// A path estimates the bandwidth-delay product of the way to a host.
type path struct {
	product int // In packets.
	// least is the least round trip of any QP. One that started behind a queue has never seen it.
	least time.Duration

	// The rate is measured over rounds of at least one round trip.
	start     time.Duration
	delivered int
	peak      int  // The most that was in flight.
	limited   bool // A QP has waited for room in this round.
	behind    bool // An answer in this round may have spent half of the round trip in our own ring.
}

// deliver counts packets that a QP has had an answer to, out of all that were in flight to the host.
// The answer may have waited in our own ring since drainedAt.
func (p *path) deliver(now, drainedAt time.Duration, packets, inFlight int, qp QP) {
	least, smoothed := qp.RoundTrip()
	if least == 0 {
		return
	}
	elapsed := now - p.start
	if p.least == 0 || elapsed > staleTime+2*p.least {
		*p = path{least: least, start: now}
		return
	}
	p.least = min(p.least, least)
	if p.least <= hostTime {
		*p = path{least: p.least, start: now}
		return
	}
	p.delivered, p.peak = p.delivered+packets, max(p.peak, inFlight)
	p.behind = p.behind || now-drainedAt > p.least/2
	if elapsed < p.least {
		return
	}
	// Answers that come in a burst overstate the rate. It is at most what was in flight, once a round trip.
	rate := min(float64(p.delivered)/float64(elapsed), float64(p.peak)/float64(smoothed))
	product := int(rate * float64(p.least-hostTime))
	switch {
	case p.behind && product >= p.product:
		// The worker itself is the bottleneck, and more packets would only fill its ring.
	case !p.limited:
		p.product = max(p.product, product)
	case smoothed < p.least+p.least/8 && !p.behind:
		// There is no queue, so the budget itself has set the rate. The true product may be larger.
		p.product = product + product/4
	default:
		p.product = product
	}
	p.start, p.delivered, p.peak, p.limited, p.behind = now, 0, 0, false, false
}
