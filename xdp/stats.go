package xdp

import "golang.org/x/sys/unix"

// Stats counts the frames that a queue has lost.
type Stats struct {
	ReceiveDropped  uint64 // There was no free chunk, or the kernel could not split the frame.
	ReceiveRingFull uint64 // The frame's receiver had fallen too far behind.
	ReceiveTooLong  uint64 // The frame was longer than MaxFrame.
	FillRingEmpty   uint64 // Times that the kernel found no free chunk; not a number of frames.
	SendDropped     uint64 // The interface was down, or its driver dropped the frame.
	SendInvalid     uint64 // The frame had an impossible length.
}

// Stats returns the totals since the queue was opened. Any goroutine may call it.
func (q *Queue) Stats() (Stats, error) {
	total := Stats{SendDropped: q.sender.dropped.Load(), SendInvalid: q.sender.invalid.Load()}
	for _, r := range q.receivers {
		total.ReceiveTooLong += r.tooLong.Load()
	}
	for _, s := range q.sockets {
		kernel, err := getOption[unix.XDPStatistics](s, unix.XDP_STATISTICS)
		if err != nil {
			return Stats{}, err
		}
		total.ReceiveDropped += kernel.Rx_dropped + kernel.Rx_invalid_descs
		total.ReceiveRingFull += kernel.Rx_ring_full
		total.SendInvalid += kernel.Tx_invalid_descs
		total.FillRingEmpty = kernel.Rx_fill_ring_empty_descs // Every socket reports the same ring.
	}
	return total, nil
}

// Received returns how many frames the receivers have handed out, and whether more were waiting. Any
// goroutine may call it.
func (q *Queue) Received() (frames uint64, waiting bool) {
	for _, r := range q.receivers {
		waiting = waiting || r.ring.consumer.Load() != r.ring.producer.Load()
		frames += r.received.Load()
	}
	return frames, waiting
}
