package sim_test

import (
	"fmt"
	"maps"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// These tests measure in virtual time, so their figures depend on the seed alone.

const goodputSeed = 1

var rc = sim.Spec{Type: ib.RC}

// A flow keeps a QP's send queue full.
type flow struct {
	from, to *sim.Endpoint
	sink     *sim.Region
}

// counters returns what the two ends have counted, added up.
func (f flow) counters() map[string]uint64 {
	sums := f.from.Counters()
	for name, n := range f.to.Counters() {
		sums[name] += n
	}
	maps.DeleteFunc(sums, func(_ string, n uint64) bool { return n == 0 })
	return sums
}

type flowSetup struct {
	transport.Attr
	posted int // Requests that are kept in the send queue.
}

type flowOption func(*flowSetup)

func withMTU(m ib.MTU) flowOption  { return func(s *flowSetup) { s.MTU = m } }
func withDepth(n uint8) flowOption { return func(s *flowSetup) { s.MaxReads, s.MaxPeerReads = n, n } }
func withPosted(n int) flowOption  { return func(s *flowSetup) { s.posted = n } }

func startFlow(t *testing.T, from, to *sim.Host, op ib.Op, size int, options ...flowOption) flow {
	t.Helper()
	setup := flowSetup{sim.DefaultAttr(), 32}
	setup.MTU, setup.Timeout = 4096, 14
	for _, adjust := range options {
		adjust(&setup)
	}
	a, b := from.NewEndpoint(sim.Spec{Type: ib.RC, Depth: uint32(setup.posted)}), to.NewEndpoint(rc)
	if err := sim.Connect(a, b, setup.Attr); err != nil {
		t.Fatal(err)
	}
	local, remote, sink := patternRegions(a, b, op, size)
	request := transport.SendRequest{Op: op, Flags: ib.SendSignaled, SGEs: []ib.SGE{local.SGE}, RemoteAddr: remote.Addr, RKey: remote.Key}
	a.Sends.OnCompletion = func(c transport.Completion) {
		if c.Status != ib.StatusSuccess || sink.WrongStores > 0 {
			t.Fatalf("seed %d: QP %d: %v, %d wrong stores", goodputSeed, a.QPN, c.Status, sink.WrongStores)
		}
		a.PostSend(request)
	}
	for range setup.posted {
		a.PostSend(request)
	}
	return flow{a, b, sink}
}

// patternRegions returns the memory for a READ or WRITE, and which of the two regions gets the data.
func patternRegions(from, to *sim.Endpoint, op ib.Op, size int) (local, remote, sink *sim.Region) {
	if op == ib.OpRead {
		sink = from.Memory.NewSink(size)
		return sink, to.Memory.NewSource(size), sink
	}
	sink = to.Memory.NewSink(size)
	return from.Memory.NewSource(size), sink, sink
}

// measure returns the flows' share of a link together, and Jain's index of their fairness.
func measure(n *sim.Network, flows []flow, rate float64, d time.Duration) (share, fairness float64) {
	n.Run(d / 4)
	for _, f := range flows {
		f.sink.Stored = 0
	}
	n.Run(d)
	var sum, squares float64
	for _, f := range flows {
		x := float64(f.sink.Stored)
		sum, squares = sum+x, squares+x*x
	}
	return sum * 8 / d.Seconds() / rate, sum * sum / squares / float64(len(flows))
}

func TestBulkGoodputUnderRandomLoss(t *testing.T) {
	skipUnderRace(t)
	t.Parallel()
	const rate = 5e9
	for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
		for _, size := range []int{64 << 10, 16 << 20} {
			for loss, want := range map[float64]float64{0: 0.97, 0.01: 0.9, 0.05: 0.7} {
				n := sim.New(goodputSeed)
				link := sim.Link{Delay: 5 * time.Microsecond, Rate: rate}
				a, b := n.AddHost(link), n.AddHost(link)
				f := startFlow(t, a, b, op, size)
				n.Run(time.Millisecond)
				a.Up.Loss, b.Up.Loss = loss, loss
				share, _ := measure(n, []flow{f}, rate, 300*time.Millisecond) // At 5%, samples of 40 ms differ by 0.1.
				report := fmt.Sprintf("seed %d: %v of %d bytes at loss %v gets %.2f of the link", goodputSeed, op, size, loss, share)
				t.Log(report)
				if share < want {
					t.Errorf("%s, want %v: %v", report, want, f.counters())
				}
			}
		}
	}
}

func TestMildReorderingCausesFewResends(t *testing.T) {
	t.Parallel()
	for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
		n := sim.New(goodputSeed)
		link := sim.Link{Delay: 5 * time.Microsecond, Rate: 5e9, Reorder: 0.02, MaxLate: 50 * time.Microsecond}
		f := startFlow(t, n.AddHost(link), n.AddHost(link), op, 64<<10)
		share, _ := measure(n, []flow{f}, link.Rate, 40*time.Millisecond)
		t.Logf("%v: %.2f", op, share)
		if share < 0.93 {
			t.Errorf("seed %d: %v gets %.2f of the link: %v", goodputSeed, op, share, f.from.Counters())
		}
	}
}

func TestBulkIncastFillsTheBottleneckFairly(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []struct {
		hosts int
		rate  float64
		ecn   bool
	}{{4, 500e6, false}, {4, 500e6, true}, {64, 500e6, false}, {64, 500e6, true}, {64, 10e9, true}} {
		t.Run(fmt.Sprintf("%d hosts,%v Mbps,ECN %v", c.hosts, c.rate/1e6, c.ecn), func(t *testing.T) {
			t.Parallel()
			n := sim.New(goodputSeed)
			link := sim.Link{Delay: 5 * time.Microsecond, Rate: 10e9}
			sink := n.AddHost(link)
			sink.Down.Rate, sink.Queue.Limit = c.rate, 256<<10
			if c.ecn {
				sink.Queue.MarkMin, sink.Queue.MarkMax, sink.Queue.MarkChance = 20<<10, 200<<10, 0.1
			}
			var flows []flow
			for range c.hosts {
				flows = append(flows, startFlow(t, n.AddHost(link), sink, ib.OpWrite, 64<<10))
			}
			const bits = 1e9
			d := time.Duration(bits / c.rate * float64(time.Second))
			n.Run(d / 4)
			sink.Queue.Stats, sink.Down.Stats = sim.QueueStats{}, sim.LinkStats{}
			share, fairness := measure(n, flows, c.rate, d)
			t.Logf("%.3f of the bottleneck, fairness %.3f, %+v of %d frames", share, fairness, sink.Queue.Stats, sink.Down.Stats.Frames)
			if share < 0.9 || fairness < 0.9 {
				t.Errorf("seed %d: want 0.9 of each: %v", goodputSeed, flows[0].from.Counters())
			}
			if dropped := sink.Queue.Stats.Dropped; c.ecn && dropped > sink.Down.Stats.Frames/8 { // Without marks, 64 hosts lose over a third.
				t.Errorf("seed %d: %d frames were dropped in spite of the marks", goodputSeed, dropped)
			}
		})
	}
}

func TestMarksOnIPv6KeepTheQueueShort(t *testing.T) {
	t.Parallel()
	const rate = 1e9
	n := sim.New(goodputSeed)
	n.IPv6 = true
	link := sim.Link{Delay: 5 * time.Microsecond, Rate: 10e9}
	sink := n.AddHost(link)
	sink.Down.Rate, sink.Queue = rate, sim.Queue{MarkMin: 20 << 10, MarkMax: 200 << 10, MarkChance: 0.1}
	f := startFlow(t, n.AddHost(link), sink, ib.OpWrite, 64<<10)
	n.Run(200 * time.Millisecond)
	sink.Queue.Stats = sim.QueueStats{}
	// The window alone would let 1 MiB queue up.
	if share, _ := measure(n, []flow{f}, rate, 100*time.Millisecond); share < 0.75 || sink.Queue.Stats.Peak > 512<<10 {
		t.Errorf("seed %d: %.2f of the bottleneck, %+v: %v", goodputSeed, share, sink.Queue.Stats, f.from.Counters())
	}
}
