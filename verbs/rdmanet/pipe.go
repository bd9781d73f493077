package rdmanet

import (
	"fmt"
	"syscall"
	"time"
)

// This file moves a session's bytes. Each end has a ring that the other fills by RDMA WRITE.

// A signal is the immediate data of a WRITE: one of these kinds, and a number of bytes.
type signal uint32

const (
	signalData signal = iota << 30 // So many more are in the ring.
	signalRoom                     // So many have left it.
	signalEnd                      // No more will come. Only a plain session has this.
	signalSkip                     // So many are to be passed over, and their memory freed. Only a shared one has this.

	signalBytes signal = 1<<30 - 1
)

const (
	// fullWrite is as many bytes as are worth gathering for one WRITE.
	fullWrite = 256 << 10
	// maxWrite bounds a WRITE, so that the peer can read one while the next arrives.
	maxWrite = fullWrite * 3 / 2
)

var errBrokenPeer = fmt.Errorf("the peer has broken the rules of the stream: %w", syscall.EPROTO)

// An outflow counts the bytes of a ring from the start of the session. Each count is at most the one before it.
type outflow struct {
	written, posted, freed int64
	delivered              int64 // What the peer's device has acknowledged. At most posted.
	ended, endPosted       bool
	sends                  int         // WRITEs of any kind that have not completed.
	pieces                 fifo[piece] // What has not been delivered.
	starved                []*Conn     // Those that wait for room.
}

// A piece is some of a connection's bytes, or if there are none, the end of them.
type piece struct {
	conn  *Conn
	bytes int
	end   int64 // In the ring.
}

// An inflow counts likewise.
type inflow struct {
	arrived, parsed, freed int64
}

func (s *session) room() int { return len(s.link.out) - int(s.out.written-s.out.freed) }

// push posts what is due, as far as the send queue has room.
func (s *session) push() {
	if s.failure != nil {
		return
	}
	s.writeOwed()
	in, out, l := &s.in, &s.out, s.link
	for out.sends < maxSends && out.posted < out.written {
		length := len(l.out.span(out.posted, min(int(out.written-out.posted), maxWrite)))
		s.add(signalData|signal(length), l.out.offset(out.posted), length)
		out.posted += int64(length)
	}
	if out.sends < maxSends && out.ended && !out.endPosted {
		s.add(signalEnd, 0, 0)
		out.endPosted = true
	}
	// This one has a slot of its own, so that it never waits for a lull in the data.
	// It counts whole words, since the peer pads its frames, while a Read may stop anywhere.
	if unused := s.firstHeld() &^ (headerSize - 1); out.sends <= maxSends && unused-in.freed >= int64(len(l.in)/4) {
		s.add(signalRoom|signal(unused-in.freed), 0, 0)
		in.freed = unused
	}
	s.fail(l.post())
}

// add is [link.add], counted.
func (s *session) add(sig signal, offset, length int) {
	s.countSend()
	s.link.add(sig, offset, length)
}

func (s *session) countSend() {
	if s.out.sends == 0 {
		s.idle.active = time.Now()
	}
	s.out.sends++
}

// acknowledge notes that the WRITE with a signal has been acknowledged.
func (s *session) acknowledge(sig signal) {
	out := &s.out
	out.sends--
	switch sig &^ signalBytes {
	case signalData, signalSkip:
		out.delivered += int64(sig & signalBytes)
	case signalEnd:
		out.delivered++ // The end has a place of its own, like TCP's FIN.
	default:
	}
	for out.pieces.len() > 0 && out.pieces.front().end <= out.delivered {
		p := out.pieces.pop()
		p.conn.undelivered -= p.bytes
		if p.bytes == 0 {
			p.conn.endDelivered = true
			p.conn.changed.Broadcast()
		}
	}
	s.endIfUnused()
}

// hear takes the signal of a WRITE that has arrived.
func (s *session) hear(sig signal) error {
	kind, n := sig&^signalBytes, int64(sig&signalBytes)
	fits := s.in.arrived+n <= s.in.freed+int64(len(s.link.in))
	switch {
	case kind == signalRoom && s.out.freed+n <= s.out.posted && (!s.shared() || n%headerSize == 0):
		s.out.freed += n
		s.wakeStarved()
	case kind == signalData && fits && s.shared() && n%headerSize == 0:
		s.in.arrived += n
		return s.parse()
	case kind == signalSkip && fits && s.shared() && n%headerSize == 0 && s.payload.left == 0:
		s.passOver(n)
	case kind == signalData && fits && !s.shared() && !s.only.peerEnded:
		s.in.arrived += n
		s.hold(s.only, int(n))
	case kind == signalEnd && !s.shared():
		s.only.peerEnded = true
		s.only.changed.Broadcast()
	default:
		return errBrokenPeer
	}
	return nil
}

func (s *session) awaitRoom(c *Conn) {
	if !c.starved {
		c.starved, s.out.starved = true, append(s.out.starved, c)
	}
}

func (s *session) wakeStarved() {
	for _, c := range s.out.starved {
		c.starved = false
		c.changed.Broadcast()
	}
	clear(s.out.starved)
	s.out.starved = s.out.starved[:0]
}
