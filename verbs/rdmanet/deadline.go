package rdmanet

import (
	"net"
	"time"
)

// A deadline wakes a connection's waiters when it passes. The session's lock guards it.
type deadline struct {
	passed bool
	timer  *time.Timer
}

func (d *deadline) set(c *Conn, t time.Time) {
	if d.timer != nil {
		d.timer.Stop()
	}
	wait := time.Until(t)
	*d = deadline{passed: !t.IsZero() && wait <= 0}
	switch {
	case d.passed:
		c.changed.Broadcast()
	case !t.IsZero():
		var timer *time.Timer
		timer = time.AfterFunc(wait, func() {
			c.session.mu.Lock()
			defer c.session.mu.Unlock()
			if d.timer == timer { // Else it was replaced while this waited for the lock.
				d.passed = true
				c.changed.Broadcast()
			}
		})
		d.timer = timer
	}
}

// SetDeadline implements [net.Conn].
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline implements [net.Conn].
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline implements [net.Conn].
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*deadline) error {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if c.closed {
		return c.opError("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		d.set(c, t)
	}
	return nil
}
