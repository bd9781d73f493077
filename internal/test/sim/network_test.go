package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// blast posts count WRITEs of 1 KiB on a new UC connection, which neither waits nor resends. It
// returns their target.
func blast(t *testing.T, from, to *sim.Host, count int) *sim.Region {
	t.Helper()
	uc := sim.Spec{Type: ib.UC, Depth: uint32(count)}
	e := from.NewEndpoint(uc)
	if err := sim.Connect(e, to.NewEndpoint(uc), sim.DefaultAttr()); err != nil {
		t.Fatal(err)
	}
	source, target := from.Memory.NewSource(1024), to.Memory.NewSink(1024)
	write := transport.SendRequest{Op: ib.OpWrite, SGEs: []ib.SGE{source.SGE}, RemoteAddr: target.Addr, RKey: target.Key}
	e.PostSend(slices.Repeat([]transport.SendRequest{write}, count)...)
	return target
}

func TestLinkTakesDelayAndRate(t *testing.T) {
	const frameBits = (14 + 20 + 8 + 12 + 16 + 1024 + 4) * 8
	n, link := sim.New(1), sim.Link{Delay: 5 * time.Microsecond, Rate: 1e9}
	target := blast(t, n.AddHost(link), n.AddHost(link), 100)
	n.RunUntil(time.Second, func() bool { return target.Stored == 100*1024 })
	// The switch stores and forwards, which adds the time of one frame.
	if got, want := time.Duration(n.Now()), 101*frameBits*time.Nanosecond+2*link.Delay; got != want {
		t.Errorf("100 frames took %v, want %v", got, want)
	}
}

func TestLinkFaultsAreCountedAndReal(t *testing.T) {
	n := sim.New(1)
	from, to := n.AddHost(sim.Link{Loss: 0.1, Duplicate: 0.2, Corrupt: 0.1}), n.AddHost(sim.Link{})
	target := blast(t, from, to, 2000)
	n.Run(time.Second)
	stats := from.Up.Stats
	if stats.Lost < 150 || stats.Lost > 250 || to.Refused() == 0 || to.Refused() > stats.Corrupted || target.WrongStores > 0 {
		t.Errorf("%+v, with %d frames refused and %d wrong stores", stats, to.Refused(), target.WrongStores)
	}
	if got, want := int(target.Stored/1024), 2000-stats.Lost+stats.Duplicated-to.Refused(); got != want {
		t.Errorf("%d frames arrived, want %d", got, want)
	}
}

func TestSwitchPortDropsAndMarksUnderIncast(t *testing.T) {
	for _, ipv6 := range []bool{false, true} {
		n, link := sim.New(1), sim.Link{Rate: 1e9}
		n.IPv6 = ipv6
		n.Configure = func(_ *sim.Host, c *transport.Config) { c.Recovery = nil } // Senders ignore the marks.
		server := n.AddHost(link)
		server.Queue = sim.Queue{Limit: 64 << 10, MarkMin: 8 << 10, MarkMax: 32 << 10, MarkChance: 0.5}
		for range 4 {
			blast(t, n.AddHost(link), server, 500)
		}
		n.Run(time.Second)
		q, passed := server.Queue.Stats, server.Down.Stats.Frames
		if passed < 550 || passed > 560 || q.Dropped != 2000-passed || q.Peak > 64<<10 || q.Marked < 500 || q.Marked > server.Congested || server.Refused() > 0 {
			t.Errorf("IPv6 %v: %+v, with %d frames passed, %d seen marked and %d refused", ipv6, q, passed, server.Congested, server.Refused())
		}
	}
}

func TestHooksReachEveryQPAndPacket(t *testing.T) {
	n := sim.New(1)
	var sender *sim.Endpoint
	n.Configure = func(_ *sim.Host, c *transport.Config) { c.SignalAll = true }
	n.Tap = func(from *sim.Endpoint, p *wire.Packet) bool {
		sender = from
		return p.PSN != 3
	}
	target := blast(t, n.AddHost(sim.Link{}), n.AddHost(sim.Link{}), 10)
	n.Run(time.Second)
	if completions := len(sender.Sends.Poll()); completions != 10 || target.Stored != 9*1024 {
		t.Errorf("%d completions and %d bytes, want 10 and 9 KiB", completions, target.Stored)
	}
}
