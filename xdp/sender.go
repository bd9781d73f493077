package xdp

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	ethernetHeader = 14
	// copyBatch is how many descriptors the kernel takes for each system call in copy mode.
	copyBatch = 32
)

// A Sender takes frames in batches: any number of Frame and Send pairs, then one Flush.
//
// A lack of room delays frames and never drops them. While the interface is down, frames are
// dropped and counted, as they would be on a dead wire.
type Sender struct {
	ring        ring[unix.XDPDesc]
	completions ring[uint64]
	socket      *socket
	zeroCopy    bool

	// A buffer is a run of chunks that one frame is built in.
	memory   []byte
	base     uint64   // Address of buffer 0.
	stride   uint64   // Distance between buffers.
	free     []uint32 // A stack, so that the buffer used next is still in the cache.
	inFlight []uint8  // For each buffer, how many of its chunks the kernel has.

	maxFrame int
	down     bool   // The last kick found the interface down or gone.
	discard  []byte // What Frame returns while it is. Its length is that of any Frame.

	dropped, invalid atomic.Uint64
}

func newSender(owner *socket, q *Queue, c Config) (*Sender, error) {
	s := &Sender{
		socket:   owner,
		zeroCopy: c.ZeroCopy,
		memory:   q.memory,
		base:     uint64(c.ReceiveChunks) * chunkSize,
		stride:   uint64(c.frameChunks()) * chunkSize,
		free:     make([]uint32, c.SendFrames),
		inFlight: make([]uint8, c.SendFrames),
		maxFrame: q.maxFrame,
		discard:  make([]byte, c.MaxFrame),
	}
	for i := range s.free {
		s.free[i] = uint32(i)
	}
	chunks := c.SendFrames * c.frameChunks()
	// Copy mode charges frames to the socket until they have left. A smaller allowance, which
	// is all that there is without CAP_NET_ADMIN, only means more calls to Flush.
	allowance := min(max(2*chunks*chunkSize, 1<<20), 1<<30)
	if unix.SetsockoptInt(owner.fd, unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, allowance) != nil {
		_ = unix.SetsockoptInt(owner.fd, unix.SOL_SOCKET, unix.SO_SNDBUF, allowance)
	}
	if err := s.ring.create(owner, unix.XDP_TX_RING, ringSize(chunks)); err != nil {
		return nil, err
	}
	// Twice the size, since the kernel reserves a slot before it knows that there is a frame.
	return s, s.completions.create(owner, unix.XDP_UMEM_COMPLETION_RING, 2*ringSize(chunks))
}

// Frame returns [Config.MaxFrame] bytes to build the next frame in, or nil while there is no
// room. Without a Send, the next call returns the same bytes.
func (s *Sender) Frame() []byte {
	if s.down {
		if s.kick(); s.down {
			return s.discard
		}
	}
	if len(s.free) == 0 && !s.reclaim() {
		return nil
	}
	return s.memory[s.address(s.free[len(s.free)-1]):][:len(s.discard):len(s.discard)]
}

func (s *Sender) address(buffer uint32) uint64 { return s.base + uint64(buffer)*s.stride }

// Send queues the first n bytes of the last Frame. They may be written until the next Flush.
func (s *Sender) Send(n int) {
	if n < ethernetHeader || n > s.maxFrame {
		s.invalid.Add(1)
		return
	}
	if s.down {
		s.dropped.Add(1)
		return
	}
	buffer := s.free[len(s.free)-1]
	s.free = s.free[:len(s.free)-1]
	s.inFlight[buffer] = uint8((n + chunkSize - 1) / chunkSize)
	address := s.address(buffer)
	for ; n > chunkSize; n, address = n-chunkSize, address+chunkSize {
		s.ring.push(unix.XDPDesc{Addr: address, Len: chunkSize, Options: unix.XDP_PKT_CONTD})
	}
	s.ring.push(unix.XDPDesc{Addr: address, Len: uint32(n)})
}

// Flush hands the queued frames to the kernel. While it reports a backlog, some are still
// queued or there is no room for more, and it must be called again soon: in copy mode, nothing
// leaves without it.
func (s *Sender) Flush() (backlog bool) {
	if s.queued() > 0 && !s.down {
		s.ring.publish()
		s.drain()
	}
	if s.down {
		return false
	}
	return s.queued() > 0 || (len(s.free) == 0 && !s.reclaim())
}

// queued returns the number of descriptors that the kernel has not taken, as far as it has said.
func (s *Sender) queued() uint32 { return s.ring.head - s.ring.consumer.Load() }

// drain kicks until the ring is empty or kicking is no more use.
func (s *Sender) drain() {
	if s.zeroCopy { // The driver works through the ring by itself.
		if s.ring.needsWakeup() {
			s.kick()
		}
		s.reclaim()
		return
	}
	// Older kernels move the consumer index only when they reach the end of the ring, so a
	// kick that shows no progress may have made some. Allow as many as the ring could need.
	for fruitless := uint32(0); !s.down; {
		queued := s.queued()
		if queued == 0 || fruitless > queued/copyBatch {
			return
		}
		s.kick()
		if !s.reclaim() && s.queued() == queued {
			fruitless++
		}
	}
}

func (s *Sender) kick() {
	errno := s.socket.kickTransmit()
	s.down = errno == unix.ENETDOWN || errno == unix.ENXIO
	if errno == unix.EBUSY { // The driver dropped one frame, and the kernel stopped there.
		s.dropped.Add(1)
	}
}

// reclaim frees the buffers that the kernel is done with, and reports whether there were any.
func (s *Sender) reclaim() bool {
	end := s.completions.producer.Load()
	if s.completions.head == end {
		return false
	}
	before := len(s.free)
	for ; s.completions.head != end; s.completions.head++ {
		buffer := uint32(*s.completions.at(s.completions.head)-s.base) / uint32(s.stride)
		if s.inFlight[buffer]--; s.inFlight[buffer] == 0 {
			s.free = append(s.free, buffer)
		}
	}
	s.completions.release()
	return len(s.free) > before
}
