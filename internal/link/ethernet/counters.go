package ethernet

import (
	"go.uber.org/zap"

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
	program, err := l.program.Counters()
	if err != nil {
		return nil, err
	}
	var sum xdp.Stats
	for _, q := range l.queues {
		s, err := q.Stats()
		if err != nil {
			return nil, err
		}
		sum.ReceiveDropped += s.ReceiveDropped
		sum.ReceiveRingFull += s.ReceiveRingFull
		sum.ReceiveTooLong += s.ReceiveTooLong
		sum.FillRingEmpty += s.FillRingEmpty
		sum.SendDropped += s.SendDropped
		sum.SendInvalid += s.SendInvalid
	}
	return []counter{
		{"xdp_steered", program.Steered},
		{"xdp_passed", program.Passed},
		{"xdp_redirect_failed", program.Failed},
		{"xdp_source_denied", program.Denied},
		{"xsk_rx_dropped", sum.ReceiveDropped},
		{"xsk_rx_ring_full", sum.ReceiveRingFull},
		{"xsk_rx_too_long", sum.ReceiveTooLong},
		{"xsk_fill_ring_empty", sum.FillRingEmpty},
		{"xsk_tx_dropped", sum.SendDropped},
		{"xsk_tx_invalid", sum.SendInvalid},
	}, nil
}
