package ethernet

import (
	"cmp"
	"errors"
	"fmt"
	"math/bits"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/xdp"
)

// Packet memory, in chunks of 4 KiB. A frame with 4096 bytes of payload takes two.
const (
	maxReceiveRing = 4096  // What one worker can fall behind by on one queue.
	minReceiveRing = 256   // The same, however many queues there are.
	receiveBudget  = 16384 // The same, on all queues together.
	// driverChunks is what a zero-copy driver keeps posted to the NIC, at usual ring sizes.
	driverChunks = 2048
	chunkPayload = 4096 - unix.XDP_PACKET_HEADROOM
	sendFrames   = 256 // For each queue that a worker may send on.
)

// A queue is an AF_XDP queue, and the lock of the workers that send on it.
type queue struct {
	*xdp.Queue
	ring    int // The chunks of each receive ring.
	sending sync.Mutex
	removed atomic.Bool // The interface no longer sends on it, so a backlog will not clear.
}

type queueCount struct{ receive, transmit int }

// queueConfig sizes one of count queues.
func queueConfig(c Config, ifindex, index, count int) xdp.Config {
	share := max(minReceiveRing, min(receiveBudget/count, maxReceiveRing))
	shared := min(c.Workers, 2) // A stalled worker leaves half of the chunks to the others.
	spare := 0
	if c.ZeroCopy {
		// The NIC receives all of the host's traffic into these chunks, so some must be left when every ring is full.
		share, shared, spare = max(minReceiveRing, share*shared/c.Workers), c.Workers, driverChunks
	}
	ring := 1 << (bits.Len(uint(share)) - 1)
	config := xdp.Config{
		Interface: ifindex, Queue: index, ZeroCopy: c.ZeroCopy, BusyPoll: c.BusyPoll, MaxFrame: link.MaxFrame,
		Receivers: c.Workers, ReceiveRing: ring, ReceiveChunks: ring*shared + spare, SendFrames: 1,
	}
	if index < c.Workers {
		config.SendFrames = sendFrames
	}
	return config
}

// receiveDepth returns how many frames of the interface's MTU the smallest ring holds.
func (l *Link) receiveDepth() int {
	chunks := maxReceiveRing
	for _, q := range l.queues {
		chunks = min(chunks, q.ring)
	}
	if l.iface.MTU+frameOverhead > chunkPayload {
		return chunks / 2
	}
	return chunks
}

// LockedMemory returns the bytes that a link locks on an interface with so many receive queues.
func LockedMemory(c Config, queues int) (bytes int) {
	for index := range queues {
		bytes += queueConfig(c, 0, index, queues).LockedMemory()
	}
	return bytes
}

// fitQueues serves the queues that the interface has now. It runs in the link's namespace.
//
// Within a mode queues are only ever added, so no socket closes under a running port. That wastes little,
// since the kernel refuses most attempts to remove a queue that has a socket.
func (l *Link) fitQueues() error {
	l.served = l.countQueues()
	if l.served.receive > bpf.MaxQueues {
		return fmt.Errorf("%w: %d receive queues; use at most %d (ethtool -L)", unix.ERANGE, l.served.receive, bpf.MaxQueues)
	}
	var err error
	for err == nil && len(l.queues) < l.served.receive {
		err = l.addQueue()
	}
	if len(l.queues) == 0 {
		return err
	}
	if err := l.assignQueues(); err != nil {
		return err
	}
	if errors.Is(err, unix.EINVAL) && !l.mode.zeroCopy { // The driver has room for more queues than it uses.
		l.log.Debug("the interface has fewer queues than it lists", zap.Int("queues", len(l.queues)))
		return nil
	}
	return err
}

// assignQueues gives the queues to the ports.
func (l *Link) assignQueues() error {
	// The kernel sends nothing from a socket on a queue that the program has added.
	senders := min(cmp.Or(l.ownQueues, l.served.transmit), len(l.queues))
	for i, q := range l.queues {
		q.removed.Store(i >= senders)
	}
	for i := 0; i < len(l.ports) && senders > 0; i++ {
		if err := l.ports[i].assign(l.queues, senders); err != nil {
			return err
		}
	}
	return nil
}

func (l *Link) countQueues() queueCount {
	receive, transmit := l.host.Queues(l.iface)
	return queueCount{receive, transmit}
}

func (l *Link) addQueue() error {
	index := len(l.queues)
	// A queue that the program has added goes away with it, and virtio then frees a zero-copy socket's memory
	// while the NIC still has it.
	c := l.config
	c.ZeroCopy = l.mode.zeroCopy && (l.ownQueues == 0 || index < l.ownQueues)
	config := queueConfig(c, l.ifindex, index, l.served.receive)
	q, err := xdp.Open(config)
	if err != nil {
		return err
	}
	for worker := range l.ports {
		if err := l.program.SetSocket(index, worker, q.Receiver(worker).FD()); err != nil {
			_ = q.Close() // The first error says more.
			return err
		}
	}
	l.queues = append(l.queues, &queue{Queue: q, ring: config.ReceiveRing})
	return nil
}

// checkQueues fits the queues again if their number has changed, or if packets have arrived on
// one that has no socket.
func (l *Link) checkQueues() error {
	counters, err := l.program.Counters()
	if err != nil || (l.countQueues() == l.served && counters.Failed == l.failed) {
		return err
	}
	l.failed = counters.Failed
	before := len(l.queues)
	err = l.host.Do(l.fitQueues)
	if len(l.queues) != before {
		l.log.Info("serving more queues", zap.Int("queues", len(l.queues)))
		err = cmp.Or(err, l.refresh())
	}
	return err
}
