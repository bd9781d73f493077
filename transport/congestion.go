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
	// standingPackets, which leave room for a few trains in software, if it comes more often
	// than once in congestedGap packets, or if it takes congestedBurst packets in a row. Other loss is
	// taken to be random, and leaves a window of up to baseWindow alone.
	standingTime    = 160 * time.Microsecond
	standingPackets = 48
	congestedGap    = 8
	congestedBurst  = 4

	// A queue that looks full counts as one loss for each bytesPerCut sent into it. That goes for
	// congestionMemory round trips after a real loss, and once it has lasted for standingRounds.
	bytesPerCut      = 64 << 10
	congestionMemory = 256
	standingRounds   = 16
	// drainRounds is how many round trips pass between two drains of the queue.
	drainRounds = 64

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

	rounds          uint          // Round trips timed.
	longestQueue    time.Duration // The most by which a round trip has exceeded the least. It fades.
	fullRounds      int           // Round trips with a queue close to the longest, less those without.
	congestedRounds int           // Round trips for which such a queue still counts as a loss.
	sentIntoFull    seq           // Packets sent in such round trips since the last cut for them,
	packetsPerCut   seq           // and how many make a cut.

	recoverUntil seq   // Losses before it belong to a window that has been cut already.
	sinceLoss    seq   // PSNs acknowledged since the last loss.
	lossGap      seq   // The mean number of packets between losses, times 8.
	backoff      uint8 // Doublings of the probe time, kept until a round trip is timed or a loss is reported.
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
	queued := c.standing() > c.least+c.harmlessQueue()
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
	c.resize(min(window, c.makeRoom()))
	c.rounds++
	if c.rounds%drainRounds == 0 && limited {
		c.drain()
	}
}

// drain lets a short path's queue run low for one round trip, after which slow start leads back.
// That lets in senders that find the queue always full. And it shows the path's own delay to a
// sender that began while there was a queue, and would otherwise take it for part of the path.
func (c *congestion) drain() {
	if c.onLongPath() || c.window <= startWindow || c.standing() < standingTime {
		return
	}
	c.threshold = max(c.threshold, c.window)
	c.ceiling = max(c.window*seq(c.least)/seq(c.standing())/2, startWindow/2)
	c.resize(c.ceiling)
}

// makeRoom returns the window to keep to, so that others can use a queue that looks full.
//
// Loss alone does not share a port fairly. A sender that is exactly as fast as the port refills
// each place in the queue as it comes free, so that only the others lose. But all see the delay.
func (c *congestion) makeRoom() seq {
	queue := c.recent[0].rtt - c.least
	c.longestQueue = max(queue, c.longestQueue-c.longestQueue/64)
	c.congestedRounds = max(c.congestedRounds-1, 0)
	// Senders that began at different times know different least round trips. They come closer to
	// agreeing on when to yield if the bound is on the whole round trip.
	harmless := max(standingTime-c.least, c.least/8)
	if queue <= harmless || queue < c.longestQueue-c.longestQueue/4 {
		c.fullRounds = max(c.fullRounds-1, 0)
		return c.window
	}
	c.fullRounds = min(c.fullRounds+1, standingRounds)
	standing := c.fullRounds == standingRounds && !c.onLongPath()
	switch {
	case standing && c.congestedRounds == 0:
		c.longestQueue, c.congestedRounds = 0, congestionMemory
		c.threshold = max(min(c.windowWithoutQueue(), c.window), minWindow)
		return c.threshold
	case standing:
		c.congestedRounds = congestionMemory
	case c.congestedRounds == 0:
		return c.window
	}
	// As with loss, a flow that sends more is cut more often.
	c.sentIntoFull += c.window
	if c.sentIntoFull < c.packetsPerCut {
		return c.window
	}
	c.sentIntoFull = -c.window // The next sample left before this cut.
	c.threshold = max(c.window-max(c.window/4, 1), c.window*seq(c.least)/seq(c.recent[0].rtt), minWindow)
	return c.threshold
}

// harmlessQueue returns the delay up to which a queue is put down to batching and noise.
func (c *congestion) harmlessQueue() time.Duration { return max(standingTime, c.least/16) }

// resize sets the window, and with it the pace on a long path.
func (c *congestion) resize(window seq) {
	c.window, c.spacer.interval = window, 0
	if c.onLongPath() {
		gain := 1.0625
		switch {
		case window >= min(c.threshold, c.ceiling):
		case window < baseWindow:
			gain = 2
		default:
			gain = 1.25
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

// lost takes the loss of burst PSNs from at on, noticed when next was about to be sent.
func (c *congestion) lost(at, burst, next seq) {
	c.lossGap += min(c.sinceLoss, 64) - c.lossGap/8
	c.sinceLoss = 0
	if at < c.recoverUntil {
		return
	}
	allowed := c.window
	switch {
	case c.lossGap < 8*congestedGap, burst >= congestedBurst:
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
	byTime := c.window * seq(c.least+c.harmlessQueue()) / seq(rtt)
	byCount := c.window*seq(c.least)/seq(rtt) + standingPackets
	return min(byTime, byCount)
}

func (c *congestion) cut(window, next seq) {
	c.threshold, c.recoverUntil = max(window, minWindow), next
	c.credit, c.step, c.emptyRounds, c.congestedRounds = 0, 1, 0, congestionMemory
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
