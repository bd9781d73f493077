package engine

import (
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport"
)

// Counters count what a shard and its QPs do and drop.
type Counters struct {
	transport transport.Counters
	traffic   report.Traffic
	copies    memory.Counters

	noQP, wrongAddress, cqOverruns, paused uint64
}

// Counters returns a copy of the shard's counters.
func (s *Shard) Counters() *Counters {
	c := s.counters
	c.cqOverruns, c.copies = s.batch.Overruns, s.config.Copier.Counters
	return &c
}

// Each passes on every counter with its name.
func (c *Counters) Each(add func(name string, value uint64)) {
	for name, value := range c.transport.All() {
		add(name, value)
	}
	add("sent_pkts", c.traffic.SentPackets)
	add("sent_bytes", c.traffic.SentBytes)
	add("rcvd_pkts", c.traffic.ReceivedPackets)
	add("rcvd_bytes", c.traffic.ReceivedBytes)
	add("drop_no_qp", c.noQP)
	add("drop_address", c.wrongAddress)
	add("drop_cq_overrun", c.cqOverruns)
	add("drop_client_paused", c.paused)
	add("copy_read_bytes", c.copies.ReadBytes)
	add("copy_written_bytes", c.copies.WrittenBytes)
	add("copy_syscalls", c.copies.SystemCalls)
}

func countSent(t *report.Traffic, packets, bytes int) {
	t.SentPackets += uint64(packets)
	t.SentBytes += uint64(bytes)
}

func countReceived(t *report.Traffic, packets, bytes int) {
	t.ReceivedPackets += uint64(packets)
	t.ReceivedBytes += uint64(bytes)
}
