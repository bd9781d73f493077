// Package xdp sends and receives Ethernet frames through AF_XDP sockets.
//
// A [Queue] serves one queue of an interface. It has one area of packet memory (a UMEM), one
// [Sender], and any number of [Receiver] sockets, among which the caller's XDP program chooses. Each
// of them is for one goroutine at a time, and they may all run at once. Frames are contiguous
// for the caller, even if they cross the rings in several buffers. Sending and receiving never
// allocate and never wait for the network.
package xdp

import (
	"errors"
	"fmt"
	"math/bits"
	"time"

	"golang.org/x/sys/unix"
)

// chunkSize is the unit of packet memory. A received frame takes one chunk for every 3840
// bytes, since the kernel keeps headroom in each.
const chunkSize = 4096

const (
	chunkPayload = chunkSize - unix.XDP_PACKET_HEADROOM
	maxChunks    = 1 << 16
	maxFrame     = 16 << 10
	// The kernel frees a queue some time after its last socket has closed.
	busyPatience = 2 * time.Second
	busyRetry    = 10 * time.Millisecond
)

// Config describes a [Queue].
type Config struct {
	Interface int // Index of an interface in the calling thread's network namespace.
	Queue     int
	ZeroCopy  bool // Needs the driver's support, and a native XDP program.
	// BusyPoll makes [Receiver.Drive] run the driver on the calling thread, which keeps its
	// interrupts off if the interface defers them. It needs Linux 5.11 and CAP_NET_ADMIN.
	BusyPoll bool
	MaxFrame int // The longest frame in either direction, up to 16 KiB.

	Receivers int
	// ReceiveChunks is the memory that the receivers share, in chunks of 4 KiB. A frame takes
	// one for every 3840 bytes.
	ReceiveChunks int
	// ReceiveRing, a power of two, is how many of those chunks one receiver can hold. If that
	// is not all of them, a receiver that stalls does not starve the others.
	ReceiveRing int
	// Lean lets only 640 of the chunks take frames while the receiver keeps up with a stream, which
	// is faster. A long backlog or [Receiver.Widen] brings the others back, but a stall before that
	// loses what they would have held. It has no effect with ZeroCopy or several receivers.
	Lean bool
	// SendFrames is how many frames can be on their way out.
	SendFrames int
}

func (c Config) check() error {
	within := func(n, limit int) bool { return n >= 1 && n <= limit }
	switch {
	case !within(c.MaxFrame, maxFrame):
		return fmt.Errorf("open AF_XDP queue: %w: MaxFrame must be 1 to %d", unix.EINVAL, maxFrame)
	case !within(c.Receivers, maxChunks), !within(c.ReceiveChunks, maxChunks), !within(c.SendFrames, maxChunks):
		return fmt.Errorf("open AF_XDP queue: %w: Receivers, ReceiveChunks and SendFrames must be 1 to %d", unix.EINVAL, maxChunks)
	case !within(c.ReceiveRing, maxChunks), c.ReceiveRing != ringSize(c.ReceiveRing):
		return fmt.Errorf("open AF_XDP queue: %w: ReceiveRing must be a power of two up to %d", unix.EINVAL, maxChunks)
	}
	return nil
}

// frameChunks is the number of chunks that a frame is built in.
func (c Config) frameChunks() int { return (c.MaxFrame + chunkSize - 1) / chunkSize }

// LockedMemory returns the size of the packet memory in bytes. Without CAP_IPC_LOCK it counts
// against the user's memlock limit.
func (c Config) LockedMemory() int {
	return (c.ReceiveChunks + c.SendFrames*c.frameChunks()) * chunkSize
}

// ringSize rounds up to a power of two.
func ringSize(slots int) int { return 1 << bits.Len(uint(slots-1)) }

// A Queue is the sockets and the memory that serve one queue of an interface.
type Queue struct {
	memory   []byte // The chunks for receiving, then those for sending.
	maxFrame int
	// sockets starts with the sender's, which owns the UMEM. It is the only one that sends,
	// because many kernels complete frames early if two sockets share a completion ring.
	sockets   []*socket
	sender    *Sender
	receivers []*Receiver
	fill      *fillRing
}

// Open binds sockets to a queue. If the queue is busy, it tries for two seconds.
func Open(c Config) (*Queue, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	q, err := open(c, true)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.EOPNOTSUPP) {
		// Multi-buffer needs Linux 6.6, and for zero-copy the driver's support too.
		return open(c, false)
	}
	return q, err
}

func open(c Config, multiBuffer bool) (*Queue, error) {
	q := &Queue{maxFrame: c.MaxFrame, fill: new(fillRing)}
	if !multiBuffer {
		q.maxFrame = min(c.MaxFrame, chunkPayload)
	}
	err := q.openOwner(c, multiBuffer)
	for i := 0; err == nil && i < c.Receivers; i++ {
		err = q.openReceiver(c)
	}
	if err != nil {
		_ = q.Close() // The first error says more.
		return nil, err
	}
	q.receivers[0].socket.kickReceive()
	return q, nil
}

func (q *Queue) addSocket() (*socket, error) {
	s, err := newSocket()
	if err == nil {
		q.sockets = append(q.sockets, s)
	}
	return s, err
}

// preferBusyPoll is not for the sender. The kernel would then wake no driver for it, and polling does not reach
// one that sends under another interrupt than it receives, as igb may.
func preferBusyPoll(s *socket) error {
	const microseconds, frames = 20, 64 // Any time turns it on: the calls never wait.
	for _, option := range [][2]int{{unix.SO_PREFER_BUSY_POLL, 1}, {unix.SO_BUSY_POLL, microseconds}, {unix.SO_BUSY_POLL_BUDGET, frames}} {
		if err := unix.SetsockoptInt(s.fd, unix.SOL_SOCKET, option[0], option[1]); err != nil {
			return fmt.Errorf("turn on busy polling: %w: it needs Linux 5.11 with CONFIG_NET_RX_BUSY_POLL, and CAP_NET_ADMIN", err)
		}
	}
	return nil
}

func (q *Queue) openOwner(c Config, multiBuffer bool) error {
	s, err := q.addSocket()
	if err != nil {
		return err
	}
	if q.memory, err = allocate(c.LockedMemory()); err != nil {
		return err
	}
	if err := s.registerUMEM(q.memory); err != nil {
		return err
	}
	if err := q.fill.create(s, unix.XDP_UMEM_FILL_RING, ringSize(c.ReceiveChunks)); err != nil {
		return err
	}
	for chunk := range uint64(c.ReceiveChunks) {
		q.fill.push(chunk * chunkSize)
	}
	q.fill.publish()
	if c.Lean && c.Receivers == 1 && !c.ZeroCopy && c.ReceiveChunks > leanChunks {
		q.fill.allowLean(c.ReceiveChunks)
	}
	if q.sender, err = newSender(s, q, c); err != nil {
		return err
	}
	return bindOwner(s, c, multiBuffer)
}

func allocate(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fmt.Errorf("allocate UMEM of %d KiB: %w", size>>10, err)
	}
	// Huge pages save a TLB miss for each frame, but small ones work too.
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	return memory, nil
}

func bindOwner(s *socket, c Config, multiBuffer bool) error {
	address := unix.SockaddrXDP{Flags: unix.XDP_USE_NEED_WAKEUP, Ifindex: uint32(c.Interface), QueueID: uint32(c.Queue)}
	if c.ZeroCopy {
		address.Flags |= unix.XDP_ZEROCOPY
	} else {
		address.Flags |= unix.XDP_COPY
	}
	if multiBuffer {
		address.Flags |= unix.XDP_USE_SG
	}
	for deadline := time.Now().Add(busyPatience); ; time.Sleep(busyRetry) {
		err := unix.Bind(s.fd, &address)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return explainBind(err, c)
		}
	}
}

func (q *Queue) openReceiver(c Config) error {
	s, err := q.addSocket()
	if err == nil && c.BusyPoll {
		err = preferBusyPoll(s)
	}
	if err != nil {
		return err
	}
	r := &Receiver{socket: s, memory: q.memory, fill: q.fill, busyPoll: c.BusyPoll, scratch: make([]byte, q.maxFrame)}
	if err := r.ring.create(s, unix.XDP_RX_RING, c.ReceiveRing); err != nil {
		return err
	}
	// The socket inherits its other flags from the owner.
	err = unix.Bind(s.fd, &unix.SockaddrXDP{
		Flags: unix.XDP_SHARED_UMEM, SharedUmemFD: uint32(q.sockets[0].fd),
		Ifindex: uint32(c.Interface), QueueID: uint32(c.Queue),
	})
	if err != nil {
		return explainBind(err, c)
	}
	q.receivers = append(q.receivers, r)
	return nil
}

// Sender returns the queue's sender.
func (q *Queue) Sender() *Sender { return q.sender }

// Receiver returns one of the queue's receivers.
func (q *Queue) Receiver(i int) *Receiver { return q.receivers[i] }

// MaxFrame returns the longest frame that the queue carries. Where multi-buffer AF_XDP is
// missing, that may be less than was asked for.
func (q *Queue) MaxFrame() int { return q.maxFrame }

// Close releases the queue. Its sender and receivers must not be used any more.
func (q *Queue) Close() error {
	var err error
	for _, s := range q.sockets {
		err = errors.Join(err, s.close())
	}
	if q.memory != nil {
		err = errors.Join(err, unix.Munmap(q.memory))
	}
	q.sockets, q.memory = nil, nil
	return err
}
