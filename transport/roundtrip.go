package transport

import "time"

// recentRounds is how many samples must agree before a delay counts as a queue, and not as a peer
// that was descheduled.
const recentRounds = 3

// roundTrips times one packet at a time, and so takes about one sample in each round trip.
type roundTrips struct {
	timed    seq
	timedAt  Time // Never if no packet is being timed.
	original bool // The timed packet has been sent only once, and nothing before it is known to be lost.

	smoothed, deviation time.Duration // As in RFC 6298; 0 before the first sample.
	least               time.Duration // Of all samples of original packets; 0 before the first.

	recent    [recentRounds]round // The latest first.
	roundFrom seq                 // What had been acknowledged at the last sample,
	roundAt   Time                // and the time of that sample.
}

// A round is the time from one sample of an original packet to the next.
type round struct {
	rtt  time.Duration
	rate float64 // PSNs acknowledged per nanosecond.
}

func (t *roundTrips) startSample(now Time, s seq, original bool) {
	if t.timedAt == Never {
		t.timed, t.timedAt, t.original = s, now, original
	}
}

// cancelSample follows a resend, which makes it unclear what an answer belongs to. The very first
// sample goes on: it may come out too long, but without it every timer could stay too short.
func (t *roundTrips) cancelSample() {
	t.original = false
	if t.smoothed != 0 {
		t.timedAt = Never
	}
}

// endSample takes the answer to the timed packet, which acknowledges all before the PSN to.
func (t *roundTrips) endSample(now Time, to seq) {
	rtt := now.Sub(t.timedAt)
	t.timedAt = Never
	if rtt <= 0 { // One reading of the clock for both the send and its answer says nothing about the path.
		t.original = false
		return
	}
	if t.smoothed == 0 || t.original && t.least == 0 {
		t.smoothed, t.deviation = rtt, rtt/2
	}
	t.deviation += ((t.smoothed - rtt).Abs() - t.deviation) / 4
	t.smoothed += (rtt - t.smoothed) / 8
	if !t.original {
		return
	}
	if t.least == 0 {
		t.least, t.roundFrom = rtt, to
		t.recent = [recentRounds]round{{rtt: rtt}, {rtt: rtt}, {rtt: rtt}}
	}
	// A sample comes out short if the caller lost its CPU after reading the clock. A long path must not
	// pass for a short one because of that, so there a steep fall takes two samples.
	believed := rtt
	if previous := t.recent[0].rtt; t.least >= longPath {
		believed = max(rtt, previous-previous/8)
	}
	t.least = min(t.least, believed)
	copy(t.recent[1:], t.recent[:])
	t.recent[0] = round{rtt, float64(to-t.roundFrom) / float64(max(now.Sub(t.roundAt), rtt))}
	t.roundFrom, t.roundAt = to, now
}

// standing returns the round trip with the queue that has not drained lately.
func (t *roundTrips) standing() time.Duration {
	return min(t.recent[0].rtt, t.recent[1].rtt, t.recent[2].rtt)
}

// bandwidthDelay returns how many packets the path holds without a queue, at the best recent rate.
func (t *roundTrips) bandwidthDelay() seq {
	return seq(max(t.recent[0].rate, t.recent[1].rate, t.recent[2].rate) * float64(t.least))
}
