package bench

import (
	"encoding/json"
	"fmt"

	"github.com/rxed/rxed/verbs"
)

// A Result is the outcome for one size. A latency test leaves its Bandwidth zero, and a bandwidth
// test its Latency.
type Result struct {
	Test       Test   `json:"test"`
	Bytes      int    `json:"bytes"`
	Iterations uint64 `json:"iterations"`         // Of all QPs and both directions.
	Verified   bool   `json:"verified,omitempty"` // The bytes were checked.
	Bandwidth
	Latency
}

// MarshalJSON leaves out the figures that the test does not measure.
func (r Result) MarshalJSON() ([]byte, error) {
	object := struct {
		Test       Test   `json:"test"`
		Bytes      int    `json:"bytes"`
		Iterations uint64 `json:"iterations"`
		Verified   bool   `json:"verified,omitempty"`
		*Bandwidth
		*Latency
	}{Test: r.Test, Bytes: r.Bytes, Iterations: r.Iterations, Verified: r.Verified}
	if r.Test.IsLatency() {
		object.Latency = &r.Latency
	} else {
		object.Bandwidth = &r.Bandwidth
	}
	return json.Marshal(object)
}

// Bandwidth counts the payload of completed requests, less any that were lost.
type Bandwidth struct {
	Gbps     float64 `json:"gbps"`
	PeakGbps float64 `json:"peak_gbps"`      // Over the best 10 ms.
	Mpps     float64 `json:"mpps"`           // Millions of messages a second.
	Lost     uint64  `json:"lost,omitempty"` // SENDs on UC or UD that never arrived.
}

// Latency is in microseconds: half a round trip for SEND and WRITE, and a whole one for READ and
// atomics.
type Latency struct {
	Min    float64 `json:"min_us"`
	P50    float64 `json:"p50_us"`
	P99    float64 `json:"p99_us"`
	P999   float64 `json:"p999_us"`
	Max    float64 `json:"max_us"`
	Mean   float64 `json:"avg_us"`
	StdDev float64 `json:"stdev_us"`
}

func (l Latency) half() Latency {
	return Latency{l.Min / 2, l.P50 / 2, l.P99 / 2, l.P999 / 2, l.Max / 2, l.Mean / 2, l.StdDev / 2}
}

func (s *stage) result(tallies [2]tally) (Result, error) {
	r := Result{Test: s.Test, Bytes: s.size, Iterations: tallies[client].Completed + tallies[server].Completed, Verified: s.Verify}
	switch {
	case s.pingPong():
		r.Latency = tallies[client].RoundTrips.half()
	case s.latency():
		r.Latency = tallies[client].RoundTrips
	default:
		r.Bandwidth = s.bandwidth(tallies)
		if r.Lost == r.Iterations {
			return r, fmt.Errorf("all %d messages were lost; look for drops with rxe stats at both ends", r.Lost)
		}
	}
	return r, nil
}

// bandwidth adds up the two directions.
func (s *stage) bandwidth(tallies [2]tally) Bandwidth {
	var b Bandwidth
	gigabits := float64(s.size) * 8 / 1e9
	for from, t := range tallies {
		if t.Completed == 0 {
			continue
		}
		delivered := t.Completed
		if s.op() == verbs.OpSend && !s.reliable() {
			delivered = min(delivered, tallies[role(from).other()].Received)
		}
		rate := float64(delivered) / t.Elapsed.Seconds()
		b.Gbps += rate * gigabits
		b.PeakGbps += max(rate, t.Peak*float64(delivered)/float64(t.Completed)) * gigabits
		b.Mpps += rate / 1e6
		b.Lost += t.Completed - delivered
	}
	return b
}
