package budget

import (
	"testing"
	"time"
)

func TestTimersWaitForWhatArrivedDuringAPause(t *testing.T) {
	const batch, ringPasses = 32, deepestRing / 32
	var c CatchUp
	var now time.Duration
	// late runs passes at an interval, and returns how far the timers then lag.
	late := func(passes int, interval time.Duration, more bool) (lag time.Duration) {
		for range passes {
			now += interval
			lag = now - c.Horizon(now, batch, more)
		}
		return lag
	}
	if late(1, time.Second, false) != 0 || late(10, tick, true) != 0 {
		t.Error("timers lag without a backlog, or without a pause")
	}
	if late(1, time.Second, true) < time.Second/2 || late(10, tick, true) < time.Second/2 || late(1, tick, false) != 0 {
		t.Error("timers do not wait exactly until the ring is empty")
	}
	if late(1, time.Second, true) == 0 || late(ringPasses, tick, true) != 0 {
		t.Error("timers wait for more than a ring")
	}
	if lag := late(10*ringPasses, 2*pauseTime, true); lag > 2*ringPasses*2*pauseTime {
		t.Errorf("timers lag by %v when every pass is slow", lag)
	}
}
