package nic

import (
	"sync"
	"sync/atomic"

	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// maxDepartures is how many MADs wait to be sent.
const maxDepartures = 4096

// A madSender takes MADs to a shard on a goroutine of its own, so that the manager waits for none.
type madSender struct {
	dev        *Device
	departures chan departure
	running    sync.WaitGroup
	sent       atomic.Uint64
}

type departure struct {
	path *link.Path
	mad  *cm.MAD
	ends ib.QPN         // For a DREQ, the QP whose last ACK goes first.
	by   transport.Time // When the DREQ leaves without that ACK.
}

func (s *madSender) start() {
	s.running.Go(func() {
		p := wire.Packet{Opcode: madOpcode, PKey: wire.DefaultPKey, DestQP: link.ManagementQPN, QKey: cm.QKey, SrcQP: link.ManagementQPN}
		for d := <-s.departures; d.mad != nil; d = <-s.departures {
			if d.ends != 0 {
				s.dev.sendLastACK(d.ends, d.by)
			}
			p.Payload = d.mad[:]
			s.send(s.dev.shardOf(d.ends), func(e *engine.Shard) { e.SendManagement(d.path, &p) })
			p.PSN = p.PSN.Add(1)
			s.sent.Add(1)
		}
	})
}

// send runs f on a shard, or on another if that one is stuck.
func (s *madSender) send(preferred *shard, f func(*engine.Shard)) {
	shards := s.dev.shards
	for i := range len(shards) - 1 {
		if shards[(preferred.index+i)%len(shards)].Try(f) {
			return
		}
	}
	shards[(preferred.index+len(shards)-1)%len(shards)].Do(f)
}

// stop returns when all MADs so far have been sent, so a device that is closing still disconnects its peers.
func (s *madSender) stop() {
	s.departures <- departure{}
	s.running.Wait()
}
