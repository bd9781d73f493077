package transport

import "time"

// The window is how many PSNs may be outstanding before the requester pauses.
const (
	minWindow   = 2
	startWindow = 32
	// baseWindow is allowed on any path, since software at either end works in batches and gets
	// descheduled. A larger window must be justified by the path's bandwidth-delay product.
	baseWindow = 256
	// maxWindow fills 10 Gb/s at 100 ms with packets of 1 KiB, twice over.
	maxWindow = 1 << 18
)

const (
	// On a path whose least round trip is longPath or more, packets are spread over the round trip,
	// and the window grows faster than by a packet in each.
	longPath = 500 * time.Microsecond

	// Loss is taken for congestion if the round trip shows a queue of more than standingTime or
	// standingPackets, which leave room for a batch of frames in software, or if it comes more often
	// than once in congestedGap packets. Other loss is taken to be random, and leaves a window of up
	// to baseWindow alone.
	standingTime    = 100 * time.Microsecond
	standingPackets = 48
	congestedGap    = 8

	// A probe waits at least minProbeTime, and lossFreeProbeTime if none of the last lossFreePackets
	// was lost: a late answer is then more likely a peer that was descheduled.
	minProbeTime      = 100 * time.Microsecond
	lossFreeProbeTime = 500 * time.Microsecond
	firstProbeTime    = 4 * time.Millisecond // Before any round trip has been timed.
	lossFreePackets   = 4096
	maxBackoff        = 8
)

// congestion is a requester's congestion window, and what steers it. docs/congestion.md explains it.
type congestion struct {
	roundTrips
	spacer   spacer
	adaptive bool // If not, the window stays at baseWindow.

	window       seq
	threshold    seq // Slow start ends here.
	ceiling      seq // The most that the path justifies.
	headroom     seq // The ceiling in bandwidth-delay products, while there is no queue.
	step         seq // The growth in one round trip after slow start.
	credit       seq // Growth that has been earned, in units of 1/window.
	limitedUntil seq // The PSNs before it were outstanding when the window last stopped the sender.
	emptyRounds  seq // Round trips in a row on a long path, with a full window and no queue or loss.

	recoverUntil seq   // Losses before it belong to a window that has been cut already.
	sinceLoss    seq   // PSNs acknowledged since the last loss.
	lossGap      seq   // The mean number of packets between losses, times 8.
	backoff      uint8 // Doublings of the probe time, kept until a round trip has been timed again.
}

func newCongestion(adaptive bool) congestion {
	c := congestion{
		adaptive: adaptive, window: baseWindow, threshold: maxWindow, ceiling: baseWindow, step: 1, headroom: 2,
		sinceLoss: lossFreePackets, lossGap: 8 * 64,
	}
	c.timedAt = Never
	if adaptive {
		c.window = startWindow
	}
	return c
}

// askEvery returns how many packets may go without asking for an ACK: few enough for the window
// to stay open.
func (c *congestion) askEvery() seq { return min(ackInterval, c.window/2) }

// wantsFirstSample reports whether the next packet should ask for an ACK so as to time the path,
// before the packets behind it have made a queue.
func (c *congestion) wantsFirstSample() bool { return c.least == 0 && c.timedAt == Never && c.adaptive }

func (c *congestion) onLongPath() bool { return c.least >= longPath && c.adaptive }

// acknowledged takes the PSNs [from, to). The window grows only if it is what limits the sender.
func (c *congestion) acknowledged(now Time, from, to seq) {
	c.sinceLoss += to - from
	limited := from < c.limitedUntil
	if c.timedAt != Never && to > c.timed {
		c.endSample(now, to)
		c.backoff = 0
		if c.original && c.adaptive {
			c.endRound(limited)
		}
	}
	if limited && c.window < c.ceiling {
		c.grow(min(to, c.limitedUntil) - from)
	}
}

func (c *congestion) grow(acknowledged seq) {
	if c.window < c.threshold {
		c.resize(min(c.window+acknowledged, c.threshold, c.ceiling))
		return
	}
	c.credit += min(acknowledged, c.window) * c.step
	if c.credit >= c.window {
		growth := c.credit / c.window
		c.credit %= c.window
		c.resize(min(c.window+growth, c.ceiling))
	}
}

// endRound sets how far and how fast the window may grow in the next round trip.
func (c *congestion) endRound(limited bool) {
	product := c.bandwidthDelay()
	queued := c.standing() > c.least+c.least/8
	ceiling := c.headroom * product
	if queued {
		ceiling = product + product/2
	}
	c.ceiling = min(max(ceiling, baseWindow), maxWindow)

	switch {
	case queued || !c.onLongPath():
		c.emptyRounds = 0
	case limited:
		c.emptyRounds = min(c.emptyRounds+1, 64)
	}
	// As in CUBIC, growth is slow soon after a loss and then speeds up, here to a quarter.
	c.step = 1 + c.window*c.emptyRounds*c.emptyRounds/(4*64*64)

	window := c.window
	if queued && window > c.ceiling {
		window = max(c.ceiling, window-window/8)
	}
	if !limited && c.standing() > c.least+standingTime {
		// A sender that is exactly as fast as a full port loses nothing, and keeps all others out.
		window = min(window, max(c.windowForQueueOf(standingPackets, c.standing()), window-window/8))
	}
	c.resize(window)
}

// resize sets the window, and with it the pace on a long path.
func (c *congestion) resize(window seq) {
	c.window, c.spacer.interval = window, 0
	if c.onLongPath() {
		gain := 1.125
		if window < min(c.threshold, c.ceiling) {
			gain = 2
		}
		c.spacer.interval = float64(c.standing()) / (gain * float64(window))
	}
}

// measureRoughly takes any answer for the first round trip, since a loss must not leave it unknown.
func (c *congestion) measureRoughly(now Time, unacked seq) {
	if c.smoothed == 0 && c.timedAt != Never {
		c.endSample(now, unacked)
		c.backoff = 0
	}
}

// lost takes the loss of the PSN at, noticed when next was about to be sent.
func (c *congestion) lost(at, next seq) {
	c.lossGap += min(c.sinceLoss, 64) - c.lossGap/8
	c.sinceLoss = 0
	if at < c.recoverUntil {
		return
	}
	allowed := c.window
	switch {
	case c.lossGap < 8*congestedGap:
		allowed = 0
	case c.window > baseWindow:
		allowed = max(baseWindow, min(c.bandwidthDelay(), c.window-c.window/8))
	}
	allowed = min(allowed, c.windowWithoutQueue())
	if allowed < c.window {
		c.cut(max(c.window/2, allowed), next)
	}
}

// windowWithoutQueue returns the window that would leave no more than a harmless queue.
func (c *congestion) windowWithoutQueue() seq {
	rtt := c.smoothed
	switch {
	case c.least == 0:
		return c.window
	case c.onLongPath():
		rtt = c.standing()
	}
	byTime := c.window * seq(c.least+max(standingTime, c.least/8)) / seq(rtt)
	return min(byTime, c.windowForQueueOf(standingPackets, rtt))
}

func (c *congestion) windowForQueueOf(packets seq, rtt time.Duration) seq {
	return c.window*seq(c.least)/seq(rtt) + packets
}

func (c *congestion) cut(window, next seq) {
	c.threshold, c.recoverUntil = max(window, minWindow), next
	c.credit, c.step, c.emptyRounds = 0, 1, 0
	c.resize(c.threshold)
	c.spacer.interval *= 1.25 // Until the window next changes, so that the queue drains under the repair.
}

// timedOut starts again from the smallest window. Until a round trip has been timed, a timeout may
// only mean that the path is long, so slow start keeps its goal.
func (c *congestion) timedOut(at, next seq) {
	if c.least != 0 && (c.window > minWindow || at >= c.recoverUntil) {
		c.cut(c.window/2, next)
	}
	c.restart()
}

// restart goes to the smallest window, from which slow start leads back.
func (c *congestion) restart() {
	if c.adaptive {
		c.threshold = max(c.threshold, c.window)
		c.resize(minWindow)
	}
}

func (c *congestion) lossFree() bool { return c.sinceLoss >= lossFreePackets }

func (c *congestion) backOff() { c.backoff = min(c.backoff+1, maxBackoff) }

// probeTime returns how long a silence must last for a probe.
func (c *congestion) probeTime() time.Duration {
	if c.smoothed == 0 {
		return firstProbeTime << c.backoff
	}
	least := minProbeTime
	if c.lossFree() {
		least = lossFreeProbeTime
	}
	return max(least, c.smoothed+max(c.smoothed, 4*c.deviation)) << c.backoff
}

// stretch returns how long the ACK timer runs, given the QP's timeout. Where round trips are about
// as long as that, it leaves time for a probe and its answer, up to four times the timeout.
func (c *congestion) stretch(timeout time.Duration) time.Duration {
	if !c.adaptive {
		return timeout
	}
	return min(max(timeout, 4*(c.smoothed+c.deviation)), 4*timeout)
}
