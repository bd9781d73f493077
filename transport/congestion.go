package transport

import "time"

// The window is how many PSNs may be unacknowledged before the requester pauses.
const (
	minWindow   = 2
	startWindow = 32
	maxWindow   = 256
)

const (
	// Loss is taken for congestion if the round trip shows a queue of more than standingTime or
	// standingPackets, which leave room for a batch of frames in software, or if it comes more often
	// than once in congestedGap packets. Other loss is taken to be random, and leaves the window alone.
	standingTime    = 500 * time.Microsecond
	standingPackets = 48
	congestedGap    = 8

	// A probe waits at least minProbeTime, and calmProbeTime if none of the last calmPackets was
	// lost: a late answer is then more likely a peer that was descheduled.
	minProbeTime   = 100 * time.Microsecond
	calmProbeTime  = 500 * time.Microsecond
	firstProbeTime = 4 * time.Millisecond // Before any round trip has been timed.
	calmPackets    = 4096
	maxBackoff     = 8
)

// congestion holds a requester's window, and the round-trip times that steer it.
type congestion struct {
	window, threshold seq
	credit            seq // Packets acknowledged towards the next step up.
	recoverUntil      seq // Losses before it belong to a window that has been cut already.
	sinceLoss         seq
	lossGap           seq // The mean number of packets between losses, times 8.

	// One packet at a time is timed.
	timed    seq
	timedAt  Time // Never if none is.
	original bool // It has been sent only once.

	smoothed, deviation, least time.Duration
	backoff                    uint8 // Kept until a round trip has been timed again.
}

func newCongestion(adaptive bool) congestion {
	c := congestion{window: maxWindow, threshold: maxWindow, sinceLoss: calmPackets, lossGap: 8 * 64, timedAt: Never}
	if adaptive {
		c.window = startWindow
	}
	return c
}

// askEvery returns how many packets may go without asking for an ACK: few enough for the window
// to stay open.
func (c *congestion) askEvery() seq { return min(ackInterval, c.window/2) }

func (c *congestion) startSample(now Time, s seq, original bool) {
	if c.timedAt == Never {
		c.timed, c.timedAt, c.original = s, now, original
	}
}

func (c *congestion) cancelSample() { c.timedAt = Never }

// acknowledged takes the PSNs [from, to).
func (c *congestion) acknowledged(now Time, from, to seq) {
	if c.timedAt != Never && to > c.timed {
		c.measure(now.Sub(c.timedAt))
	}
	n := to - from
	c.sinceLoss += n
	switch {
	case c.window == maxWindow:
	case c.window < c.threshold:
		c.window = min(c.window+n, c.threshold)
	default:
		if c.credit += n; c.credit >= c.window {
			c.window, c.credit = c.window+1, min(c.credit-c.window, c.window)
		}
	}
}

// measureRoughly takes any answer for the first round trip, since a loss must not leave it unknown.
func (c *congestion) measureRoughly(now Time) {
	if c.smoothed == 0 && c.timedAt != Never {
		c.measure(now.Sub(c.timedAt))
	}
}

// measure smooths round-trip times as RFC 6298 does.
func (c *congestion) measure(rtt time.Duration) {
	rtt = max(rtt, 1)
	if c.smoothed == 0 {
		c.smoothed, c.deviation, c.least = rtt, rtt/2, rtt
	}
	c.deviation += ((c.smoothed - rtt).Abs() - c.deviation) / 4
	c.smoothed += (rtt - c.smoothed) / 8
	if c.original {
		c.least = min(c.least, rtt)
	}
	c.timedAt, c.backoff = Never, 0
}

// lost takes the loss of the PSN at, noticed when next was about to be sent.
func (c *congestion) lost(at, next seq) {
	c.lossGap += min(c.sinceLoss, 64) - c.lossGap/8
	c.sinceLoss = 0
	switch {
	case at < c.recoverUntil:
	case c.lossGap < 8*congestedGap:
		c.cut(c.window/2, next)
	case c.smoothed > 0:
		byTime := c.window * seq(c.least+standingTime) / seq(c.smoothed)
		byCount := c.window*seq(c.least)/seq(c.smoothed) + standingPackets
		if allowed := min(byTime, byCount); allowed < c.window {
			c.cut(max(c.window/2, allowed), next)
		}
	}
}

func (c *congestion) cut(window, next seq) {
	c.window = max(window, minWindow)
	c.threshold, c.credit, c.recoverUntil = c.window, 0, next
}

// timedOut starts again from the smallest window.
func (c *congestion) timedOut(next seq) {
	c.cut(c.window/2, next)
	c.window = minWindow
}

func (c *congestion) calm() bool { return c.sinceLoss >= calmPackets }

func (c *congestion) backOff() { c.backoff = min(c.backoff+1, maxBackoff) }

// probeTime returns how long a silence must last for a probe.
func (c *congestion) probeTime() time.Duration {
	if c.smoothed == 0 {
		return firstProbeTime << c.backoff
	}
	least := minProbeTime
	if c.calm() {
		least = calmProbeTime
	}
	return max(least, c.smoothed+max(c.smoothed, 4*c.deviation)) << c.backoff
}
