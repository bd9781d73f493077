package rdmanet

import "encoding/binary"

// The rings of a shared session carry frames, each of one connection. A frame is a header, and for
// frameData a payload that is padded to a multiple of the header's size.

// A connID names a connection within its session. The dialer counts them up from 1.
type connID uint32

type frameKind uint8

const (
	frameData    frameKind = iota // So many bytes follow.
	frameCredit                   // So many have been read.
	frameEnd                      // No more will be written.
	frameClose                    // No more will be written or read, and the ID is forgotten.
	frameOpen                     // The dialer asks for a connection.
	frameAccept                   // The listener agrees. The value is the dialer's port.
	frameRefuse                   // It does not. The value is a verbs.RejectReason.
	frameConfirm                  // The dialer still wants it, so it may go to Accept.
)

const (
	headerSize = 8
	maxValue   = 1<<24 - 1
	// maxOwed is more headers than wait for room unless the peer asks without taking the answers.
	maxOwed = 1 << 20
)

type header struct {
	id    connID
	kind  frameKind
	value int
}

func (h header) put(b []byte) {
	binary.BigEndian.PutUint64(b, uint64(h.id)<<32|uint64(h.kind)<<24|uint64(h.value))
}

func headerAt(b []byte) header {
	word := binary.BigEndian.Uint64(b)
	return header{connID(word >> 32), frameKind(word >> 24), int(word & maxValue)}
}

func padded(n int64) int64 { return (n + headerSize - 1) &^ (headerSize - 1) }

// A payload is the rest of a frame that is arriving.
type payload struct {
	conn *Conn // Nil if nobody wants it.
	left int
}

// tell queues a frame without payload for the next push, and returns where in the ring it will end.
func (s *session) tell(h header) (end int64) {
	s.owed.push(h)
	s.tidySoon()
	return s.out.written + int64(s.owed.len())*headerSize
}

// writeOwed leaves either no header waiting or no room, so data never overtakes one.
func (s *session) writeOwed() {
	for ; s.owed.len() > 0 && s.room() > 0; s.out.written += headerSize {
		s.owed.pop().put(s.link.out.span(s.out.written, headerSize))
	}
}

// write copies what fits of a connection's bytes to the ring, and returns their number.
func (s *session) write(c *Conn, p []byte) int {
	s.writeOwed()
	start, room := s.out.written, s.room()
	if s.shared() {
		start, room = start+headerSize, room-headerSize
	}
	if room <= 0 {
		return 0
	}
	n := copy(s.link.out.span(start, min(room, fullWrite)), p)
	end := start + int64(n)
	if s.shared() {
		header{c.id, frameData, n}.put(s.link.out.span(s.out.written, headerSize))
		end = padded(end)
	}
	s.out.written = end
	s.out.pieces.push(piece{c, n, end})
	c.undelivered += n
	s.tidySoon()
	s.pushSoon()
	return n
}

// parse hands all that has arrived to the connections.
func (s *session) parse() error {
	for in, p := &s.in, &s.payload; in.parsed < in.arrived; in.parsed = padded(in.parsed) {
		if p.left > 0 {
			n := min(p.left, int(in.arrived-in.parsed))
			s.hold(p.conn, n)
			p.left -= n
			continue
		}
		h := headerAt(s.link.in.span(in.parsed, headerSize))
		in.parsed += headerSize
		if !s.obey(h) || s.owed.len() > maxOwed {
			return errBrokenPeer
		}
	}
	s.evict(len(s.link.in) * 5 / 8)
	return nil
}

// obey acts on a header, and reports whether that was within the rules.
func (s *session) obey(h header) bool {
	c := s.conns[h.id]
	if h.kind == frameData {
		s.payload = payload{c, h.value}
	}
	if h.kind == frameOpen && c == nil && s.listener != nil {
		s.listener.answer(s, h.id)
		return true
	}
	if c == nil { // It has been closed here meanwhile.
		return h.kind != frameOpen
	}
	switch dialer := s.listener == nil; {
	case h.kind == frameData && !c.opening && !c.peerEnded && h.value <= c.granted:
		c.granted -= h.value
		return true
	case h.kind == frameCredit && c.credit+h.value <= s.buffer:
		c.credit += h.value
	case h.kind == frameEnd && !c.opening:
		c.peerEnded = true
	case h.kind == frameClose && !c.opening:
		c.peerEnded, c.peerClosed = true, true
	case h.kind == frameClose && !dialer:
		s.forget(c)
	case h.kind == frameConfirm && c.opening && !dialer:
		s.listener.offer(c)
	case (h.kind == frameAccept || h.kind == frameRefuse) && c.opening && dialer:
		c.answered(h)
	default:
		return false
	}
	c.changed.Broadcast()
	return true
}
