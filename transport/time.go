package transport

import (
	"math"
	"time"
)

// Time is a reading of the owner's monotonic clock, in nanoseconds.
type Time int64

// Never is the deadline of a timer that is not running.
const Never Time = math.MaxInt64

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns how long t is after u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// ackTimeout decodes a QP's timeout attribute, which must not be 0.
func ackTimeout(code uint8) time.Duration { return 4096 * time.Nanosecond << code }

// rnrDelay decodes the timer of an RNR NAK. From 10 us at code 1 the delays double every two
// codes, with steps of 1.5 times between; code 0 stands for what would be code 32.
func rnrDelay(code uint8) time.Duration {
	const unit = 10 * time.Microsecond
	switch {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	default:
		return 3 * unit << (code/2 - 1)
	}
}
