package budget

import "time"

// pauseTime between the starts of two passes shows that a worker was not running.
const pauseTime = time.Millisecond

// A CatchUp delays a worker's timers after a pause, while it reads what arrived meanwhile. Otherwise
// QPs whose answers wait in our own ring would take them for lost, give up their room, and ask again.
// The zero value is ready to use.
type CatchUp struct {
	lastPass, lastPause time.Duration // When each began.
	horizon             time.Duration // The start of the pause that is being caught up on.
	left                int           // Packets that may still be from before its end.
}

// Horizon is called once in a pass, with the packets received and whether more may be waiting. It
// returns the time up to which timers may fire.
func (c *CatchUp) Horizon(now time.Duration, received int, more bool) time.Duration {
	if now-c.lastPass > pauseTime {
		c.lastPause = c.lastPass
	}
	c.lastPass = now
	if !more {
		c.horizon, c.left = now, 0
		return now
	}
	if c.left <= 0 && c.lastPause >= c.horizon {
		c.horizon, c.left = c.lastPause+1, deepestRing
	}
	if c.left <= 0 {
		return now
	}
	c.left -= received
	return c.horizon
}
