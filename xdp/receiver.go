package xdp

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A Receiver is a socket that an XDP program can redirect the frames of one queue to.
type Receiver struct {
	ring     ring[unix.XDPDesc]
	socket   *socket
	memory   []byte
	fill     *fillRing
	scratch  []byte // Where scattered frames are joined. Its length is the limit for any frame.
	busyPoll bool

	received, tooLong atomic.Uint64
}

// FD returns the socket, to put in an XSKMAP and to poll for input.
func (r *Receiver) FD() int { return r.socket.fd }

// Ready reports whether anything has arrived.
func (r *Receiver) Ready() bool { return r.ring.producer.Load() != r.ring.head }

// Drive runs the driver once if the queue is busy-polled, and otherwise wakes it if it has asked for that.
func (r *Receiver) Drive() {
	if r.busyPoll || r.fill.needsWakeup() {
		r.socket.kickReceive()
	}
}

// Receive passes up to limit frames to handle and returns their number. A frame may be
// modified, and is valid until handle returns.
func (r *Receiver) Receive(limit int, handle func(frame []byte)) (frames int) {
	start, end := r.ring.head, r.ring.producer.Load()
	for ; frames < limit; frames++ {
		frame := r.next(end)
		if frame == nil {
			break
		}
		handle(frame)
	}
	r.recycle(start, end, frames)
	return frames
}

// ReceiveBatch is Receive for a caller that wants frames side by side. It puts up to len(frames) of
// them in that list, calls handle once if there are any, and returns their number.
func (r *Receiver) ReceiveBatch(frames [][]byte, handle func(frames [][]byte)) (n int) {
	start, end := r.ring.head, r.ring.producer.Load()
	for scratchFree := true; scratchFree && n < len(frames); n++ {
		frames[n] = r.next(end)
		if frames[n] == nil {
			break
		}
		scratchFree = len(frames[n]) == 0 || &frames[n][0] != &r.scratch[0]
	}
	if n > 0 {
		handle(frames[:n])
	}
	r.recycle(start, end, n)
	return n
}

// next takes the oldest frame before the descriptor end, or returns nil.
func (r *Receiver) next(end uint32) []byte {
	for parts := r.countParts(end); parts > 0; parts = r.countParts(end) {
		frame := r.join(parts)
		r.ring.head += parts
		if frame != nil {
			return frame
		}
		r.tooLong.Add(1)
	}
	return nil
}

// Widen makes all chunks of a lean queue take frames, for the next few thousand at least. Call it
// before a pause, and while more frames may come at once than a lean queue holds.
func (r *Receiver) Widen() {
	if r.fill.shrinks {
		r.fill.restore()
	}
}

// countParts returns the number of descriptors of the next frame, or 0 unless the kernel has
// published them all.
func (r *Receiver) countParts(end uint32) uint32 {
	for i := r.ring.head; i != end; i++ {
		if r.ring.at(i).Options&unix.XDP_PKT_CONTD == 0 {
			return i - r.ring.head + 1
		}
	}
	return 0
}

// join returns the next frame in one piece, or nil if it is too long.
func (r *Receiver) join(parts uint32) []byte {
	first := r.ring.at(r.ring.head)
	length, adjacent := uint64(first.Len), true
	for i := uint32(1); i < parts; i++ {
		part := r.ring.at(r.ring.head + i)
		length += uint64(part.Len)
		adjacent = adjacent && part.Addr/chunkSize == first.Addr/chunkSize+uint64(i)
	}
	if length > uint64(len(r.scratch)) {
		return nil
	}
	// Chunks go round in order, so a frame's parts are mostly neighbours. Closing the gaps
	// between them leaves the first and longest part where it is.
	frame := r.memory[first.Addr:]
	if !adjacent {
		frame = r.scratch
		copy(frame, r.bytes(first))
	}
	for i, at := uint32(1), int(first.Len); i < parts; i++ {
		at += copy(frame[at:], r.bytes(r.ring.at(r.ring.head+i)))
	}
	return frame[:length:length]
}

func (r *Receiver) bytes(d *unix.XDPDesc) []byte { return r.memory[d.Addr:][:d.Len] }

// recycle gives the descriptors from start to the head, and their chunks, back to the kernel.
func (r *Receiver) recycle(start, end uint32, frames int) {
	if r.ring.head == start {
		return
	}
	r.received.Add(uint64(frames))
	r.fill.Lock()
	r.fill.note(r.ring.head-start, end-start)
	for i := start; i != r.ring.head; i++ {
		r.fill.give(r.ring.at(i).Addr &^ (chunkSize - 1))
	}
	r.fill.publish()
	r.fill.Unlock()
	r.ring.release()
	if r.fill.needsWakeup() {
		r.socket.kickReceive()
	}
}
