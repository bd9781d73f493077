package rdmanet

import "bytes"

// Bytes stay in the ring until they are read, so they are copied once. Only those that would keep the
// peer from sending on other connections move to the heap.

// An unread holds what has arrived for a connection.
type unread struct {
	evicted  bytes.Buffer // They come first.
	segments fifo[segment]
}

// A segment is a range of the ring.
type segment struct{ start, end int64 }

// A holder is a connection that had a segment which ends there.
type holder struct {
	conn *Conn
	end  int64
}

func (u *unread) empty() bool { return u.evicted.Len() == 0 && u.segments.len() == 0 }

func (u *unread) read(r ring, p []byte) (n int) {
	if u.evicted.Len() > 0 {
		n, _ = u.evicted.Read(p)
		if u.evicted.Len() == 0 {
			u.evicted = bytes.Buffer{}
		}
	}
	for n < len(p) && u.segments.len() > 0 {
		n += copy(p[n:], u.take(r, len(p)-n))
	}
	return n
}

// take removes up to n bytes from the first segment.
func (u *unread) take(r ring, n int) []byte {
	const smallQueue = 64
	first := u.segments.front()
	b := r.span(first.start, min(n, int(first.end-first.start)))
	first.start += int64(len(b))
	if first.start == first.end {
		u.segments.pop()
	}
	if u.segments.len() == 0 && cap(u.segments.items) > smallQueue {
		u.segments.shrink()
	}
	return b
}

// hold gives a connection, which may be nil, the next n bytes of the ring.
func (s *session) hold(c *Conn, n int) {
	start := s.in.parsed
	s.in.parsed += int64(n)
	if c != nil && !c.closed && n > 0 {
		c.unread.segments.push(segment{start, s.in.parsed})
		s.holders.push(holder{c, s.in.parsed})
		if !c.listed {
			c.listed = true
			s.readable.push(c)
		}
	}
}

// firstHeld returns the position before which the ring has nothing unread.
func (s *session) firstHeld() int64 {
	for ; s.holders.len() > 0; s.holders.pop() {
		h := s.holders.front()
		if segments := &h.conn.unread.segments; segments.len() > 0 && segments.front().start < h.end {
			return segments.front().start
		}
	}
	return s.in.parsed
}

// evict moves the oldest unread bytes to the heap, until the rest span at most limit bytes of the ring.
func (s *session) evict(limit int) {
	for s.in.parsed-s.firstHeld() > int64(limit) {
		u := s.holders.front().conn.unread
		u.evicted.Write(u.take(s.link.in, len(s.link.in)))
	}
}
