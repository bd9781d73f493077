package ethernet

import (
	"go.uber.org/zap"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/xdp"
)

// Counters implements [link.Link]. If the kernel's counters cannot be read it adds none,
// since a wrong value would look like a reset.
func (l *Link) Counters(add func(name string, value uint64)) {
	counters, err := l.readCounters()
	if err != nil {
		l.log.Warn("cannot read the link's counters", zap.Error(err))
	}
	for _, c := range counters {
		add(c.name, c.value)
	}
}

type counter struct {
	name  string
	value uint64
}

func (l *Link) readCounters() ([]counter, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, nil
	}
	t, err := l.tally()
	if err != nil {
		return nil, err
	}
	return []counter{
		{"xdp_steered", t.Steered},
		{"xdp_passed", t.Passed},
		{"xdp_redirect_failed", t.Failed},
		{"xdp_source_denied", t.Denied},
		{"xdp_lost", l.losses.lost},
		{"xdp_bypassed", l.bypassed()},
		{"xsk_rx_dropped", t.ReceiveDropped},
		{"xsk_rx_ring_full", t.ReceiveRingFull},
		{"xsk_rx_too_long", t.ReceiveTooLong},
		{"xsk_fill_ring_empty", t.FillRingEmpty},
		{"xsk_tx_dropped", t.SendDropped},
		{"xsk_tx_invalid", t.SendInvalid},
	}, nil
}

// A tally is the counters of the program and of all sockets that the link has had.
type tally struct {
	bpf.Counters
	xdp.Stats
	received uint64
	waiting  bool // Some frames are in a ring, and in no counter yet.
}

// arrived returns how many steered frames a socket has delivered or dropped.
func (t tally) arrived() uint64 {
	return t.received + t.ReceiveDropped + t.ReceiveRingFull + t.ReceiveTooLong
}

func (l *Link) tally() (t tally, err error) {
	t = l.past
	now, err := l.program.Counters()
	if err != nil {
		return t, err
	}
	t.Counters = bpf.Counters{
		Steered: now.Steered - l.inherited.Steered, Passed: now.Passed - l.inherited.Passed,
		Failed: now.Failed - l.inherited.Failed, Denied: now.Denied - l.inherited.Denied,
	}
	for _, q := range l.queues {
		received, waiting := q.Received()
		s, err := q.Stats()
		if err != nil {
			return t, err
		}
		t.received, t.waiting = t.received+received, t.waiting || waiting
		t.ReceiveDropped += s.ReceiveDropped
		t.ReceiveRingFull += s.ReceiveRingFull
		t.ReceiveTooLong += s.ReceiveTooLong
		t.FillRingEmpty += s.FillRingEmpty
		t.SendDropped += s.SendDropped
		t.SendInvalid += s.SendInvalid
	}
	return t, nil
}

// retireCounters keeps the counts of queues that are about to be closed, and the frames that they drop by that.
func (l *Link) retireCounters() error {
	t, err := l.tally()
	if err != nil {
		return err
	}
	t.ReceiveDropped += t.Steered - min(t.Steered, t.arrived()+l.losses.lost)
	t.waiting = false
	l.past = t
	return nil
}

// bypassed returns how many packets for the link's port and addresses have reached the kernel's UDP.
func (l *Link) bypassed() uint64 {
	n := l.claims.pastDrops
	for _, fd := range l.claims.sockets {
		n += netif.Drops(fd)
	}
	return n
}
