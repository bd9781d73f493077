package ethernet

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/xdp"
)

// A port is one worker's sockets. The link may replace them at any time, so each call reads
// them once.
type port struct {
	worker  int
	sockets atomic.Pointer[socketSet]
	// bell is an eventfd that ends the worker's sleep when the sockets are replaced.
	bell int
	rung atomic.Bool

	// These belong to the worker.
	next    int    // The receiver to read first, so that a busy queue starves no other.
	batch   *queue // The queue whose lock is held, from the first Frame until the Flush.
	backlog *queue // The queue that needs another Flush.

	_ [64]byte // Keeps ports out of each other's cache lines.
}

// A socketSet is never modified.
type socketSet struct {
	receivers   []*xdp.Receiver
	descriptors []int
	sendOn      *queue
}

func newPort(worker int) (*port, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create eventfd: %w", err)
	}
	return &port{worker: worker, bell: bell}, nil
}

// assign makes the port receive on all queues, and send on one of the first senders.
func (p *port) assign(queues []*queue, senders int) {
	set := &socketSet{descriptors: []int{p.bell}, sendOn: queues[p.worker%senders]}
	for _, q := range queues {
		r := q.Receiver(p.worker)
		set.receivers = append(set.receivers, r)
		set.descriptors = append(set.descriptors, r.FD())
	}
	if p.sockets.Swap(set) != nil {
		// This fails only if the counter is full, and then the bell is ringing anyway.
		_, _ = unix.Write(p.bell, binary.NativeEndian.AppendUint64(nil, 1))
		p.rung.Store(true)
	}
}

func (p *port) Receive(limit int, handle func(frame []byte)) int {
	receivers := p.sockets.Load().receivers
	frames, at := 0, p.next
	for range receivers {
		r := receivers[at]
		if at++; at == len(receivers) {
			at = 0
		}
		if !r.Ready() {
			continue
		}
		if frames += r.Receive(limit-frames, handle); frames >= limit {
			p.next = at
			break
		}
	}
	return frames
}

func (p *port) Frame() []byte {
	if p.batch == nil {
		p.begin()
	}
	return p.batch.Sender().Frame()
}

// begin starts a batch. A port moves to a newly assigned queue only once it has no backlog,
// so that its frames stay in order and none is left behind.
func (p *port) begin() {
	if p.batch = p.backlog; p.batch == nil {
		p.batch = p.sockets.Load().sendOn
	}
	p.batch.sending.Lock()
}

func (p *port) Send(n int) { p.batch.Sender().Send(n) }

func (p *port) Flush() (backlog bool) {
	if p.batch == nil {
		if p.backlog == nil {
			return false
		}
		p.begin()
	}
	q := p.batch
	backlog = q.Sender().Flush()
	q.sending.Unlock()
	p.batch, p.backlog = nil, nil
	if backlog && !q.removed.Load() {
		p.backlog = q
	}
	return backlog
}

func (p *port) Descriptors() []int { return p.sockets.Load().descriptors }

func (p *port) Sleep() bool {
	for _, r := range p.sockets.Load().receivers {
		if r.Ready() {
			return false
		}
	}
	p.ExpectBursts()
	return true
}

func (p *port) ExpectBursts() {
	for _, r := range p.sockets.Load().receivers {
		r.Widen()
	}
}

func (p *port) Wake() {
	if p.rung.Load() && p.rung.Swap(false) {
		var count [8]byte
		_, _ = unix.Read(p.bell, count[:]) // EAGAIN means that an earlier read took this ring too.
	}
}
