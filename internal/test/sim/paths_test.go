package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A path leads from hosts at 10 Gb/s through one switch port to a sink.
type path struct {
	rate  float64 // Of the port.
	rtt   time.Duration
	queue int
	ecn   bool
}

const short = 20 * time.Microsecond

func (p path) String() string {
	return fmt.Sprintf("%vMbps,%v,%dKiB,ECN=%v", p.rate/1e6, p.rtt, p.queue>>10, p.ecn)
}

func (p path) addSource(n *sim.Network) *sim.Host {
	return n.AddHost(sim.Link{Delay: p.rtt / 4, Rate: 10e9})
}

func (p path) addSink(n *sim.Network) *sim.Host {
	sink := p.addSource(n)
	sink.Down.Rate, sink.Queue.Limit = p.rate, p.queue
	if p.ecn {
		sink.Queue.MarkMin, sink.Queue.MarkMax, sink.Queue.MarkChance = 20<<10, 200<<10, 0.1
	}
	return sink
}

// timeFor returns how long the port takes for so many bytes.
func (p path) timeFor(bytes int) time.Duration {
	return time.Duration(float64(bytes) * 8 / p.rate * float64(time.Second))
}

// moveData starts a flow whose data goes from source to sink, whichever of them has to ask.
func moveData(t *testing.T, source, sink *sim.Host, op ib.Op, size int, options ...flowOption) flow {
	t.Helper()
	if op == ib.OpRead {
		return startFlow(t, sink, source, op, size, options...)
	}
	return startFlow(t, source, sink, op, size, options...)
}

// skipUnderRace is for tests that move gigabytes in one goroutine. They have "TestBulk" in their
// names, by which scripts/test runs them without the race detector.
func skipUnderRace(t *testing.T) {
	t.Helper()
	if testhost.Race() {
		t.Skip("the race detector makes this slow, and has nothing to find")
	}
}

func expectShare(t *testing.T, share, want float64, sink *sim.Host, f flow) {
	t.Helper()
	t.Logf("%.3f of the bottleneck, %+v of %d frames", share, sink.Queue.Stats, sink.Down.Stats.Frames)
	if share < want {
		t.Errorf("seed %d: want %v: %v", goodputSeed, want, f.counters())
	}
}

func TestBulkOneFlowFillsItsPath(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []struct {
		path
		want float64
	}{
		{path{1e9, short, 256 << 10, false}, 0.9},
		{path{1e9, short, 256 << 10, true}, 0.9},
		{path{100e6, short, 1 << 20, false}, 0.9},
		{path{1e9, 20 * time.Millisecond, 4 << 20, false}, 0.9},
		{path{1e9, 20 * time.Millisecond, 256 << 10, false}, 0.55}, // The queue is a tenth of the path.
		{path{10e9, time.Millisecond, 256 << 10, false}, 0.9},
		{path{100e6, 100 * time.Millisecond, 1 << 20, false}, 0.8},
	} {
		for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
			for _, mtu := range []ib.MTU{1024, 4096} {
				t.Run(fmt.Sprint(c.path, "/", op, "/", mtu), func(t *testing.T) {
					t.Parallel()
					n := sim.New(goodputSeed)
					sink := c.addSink(n)
					f := moveData(t, c.addSource(n), sink, op, 16<<20, withMTU(mtu))
					n.Run(20 * c.rtt)
					share, _ := measure(n, []flow{f}, c.rate, max(c.timeFor(16<<20), 40*c.rtt))
					expectShare(t, share, c.want, sink, f)
				})
			}
		}
	}
}

func TestBulkSendersShareAFastPortWithoutECN(t *testing.T) {
	skipUnderRace(t)
	p := path{10e9, short, 256 << 10, false}
	for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
		for _, mtu := range []ib.MTU{1024, 4096} {
			for apart, want := range map[time.Duration]float64{0: 0.9, time.Millisecond: 0.8} {
				t.Run(fmt.Sprint(op, "/", mtu, "/starting ", apart, " apart"), func(t *testing.T) {
					t.Parallel()
					n := sim.New(goodputSeed)
					sink := p.addSink(n)
					var flows []flow
					for range 8 {
						flows = append(flows, moveData(t, p.addSource(n), sink, op, 1<<20, withMTU(mtu)))
						n.Run(apart)
					}
					n.Run(60 * apart) // A sender that meets a full queue at once retries only after milliseconds.
					share, fairness := measure(n, flows, p.rate, 60*time.Millisecond)
					expectShare(t, share, 0.9, sink, flows[0])
					t.Logf("fairness %.3f", fairness)
					if fairness < want {
						t.Errorf("seed %d: want %v", goodputSeed, want)
					}
				})
			}
		}
	}
}

// A sender that starts into a full queue takes it for a long path, where it resends whole windows.
func TestBulkLateSendersDoNotFillAPortWithResends(t *testing.T) {
	skipUnderRace(t)
	for _, rtt := range []time.Duration{short, 600 * time.Microsecond, 2 * time.Millisecond} {
		for _, mtu := range []ib.MTU{1024, 4096} {
			for _, apart := range []time.Duration{0, time.Millisecond, 3 * time.Millisecond, 20 * time.Millisecond} {
				p := path{500e6, rtt, 256 << 10, false}
				t.Run(fmt.Sprint(p, "/", mtu, "/starting ", apart, " apart"), func(t *testing.T) {
					t.Parallel()
					n := sim.New(goodputSeed)
					sink := p.addSink(n)
					var flows []flow
					for range 4 {
						flows = append(flows, moveData(t, p.addSource(n), sink, ib.OpWrite, 64<<10, withMTU(mtu)))
						n.Run(apart)
					}
					share, _ := measure(n, flows, p.rate, time.Second)
					expectShare(t, share, 0.9, sink, flows[len(flows)-1])
				})
			}
		}
	}
}

// goBackN takes Config.Recovery from a host's new QPs. They then ask for any READ at once, and go back N.
func goBackN(n *sim.Network, host *sim.Host) {
	n.Configure = func(h *sim.Host, c *transport.Config) {
		if h == host {
			c.Recovery = nil
		}
	}
}

func TestBulkHugeReadAskedForAtOnceIsPacedByTheResponder(t *testing.T) {
	skipUnderRace(t)
	for _, p := range []path{
		{100e6, short, 1 << 20, false}, {1e9, short, 256 << 10, false}, {1e9, 2 * time.Millisecond, 1 << 20, false},
	} {
		for _, mtu := range []ib.MTU{1024, 4096} {
			for _, size := range []int{1 << 20, 32 << 20} {
				t.Run(fmt.Sprint(p, "/", mtu, "/", size), func(t *testing.T) {
					t.Parallel()
					n := sim.New(goodputSeed)
					sink := p.addSink(n)
					goBackN(n, sink)
					f := moveData(t, p.addSource(n), sink, ib.OpRead, size, withMTU(mtu))
					share, _ := measure(n, []flow{f}, p.rate, p.timeFor(32<<20))
					expectShare(t, share, 0.75, sink, f)
				})
			}
		}
	}
}

// The peer often has to wait for its timer here, and discards all responses meanwhile.
func TestBulkHugeReadAskedForAtOnceKeepsUpWithShortOnesUnderLoss(t *testing.T) {
	skipUnderRace(t)
	const mtu, needed, loss = 256, 32 << 10, 0.03
	for _, p := range []path{{rate: 10e9, rtt: short}, {rate: 10e9, rtt: time.Millisecond}} {
		read := func(size int) (took time.Duration, sent int) {
			n := sim.New(goodputSeed)
			source, sink := p.addSource(n), p.addSink(n)
			source.Up.Loss, sink.Up.Loss = loss, loss
			goBackN(n, sink)
			f := moveData(t, source, sink, ib.OpRead, size, withMTU(mtu), withDepth(1))
			n.RunUntil(time.Hour, func() bool { return f.sink.Stored >= needed*mtu || source.Up.Stats.Frames > 8*needed })
			if f.sink.Stored < needed*mtu {
				t.Fatalf("seed %d: on %v, READs of %d bytes have stored %d packets of %d sent", goodputSeed, p, size, f.sink.Stored/mtu, source.Up.Stats.Frames)
			}
			return time.Duration(n.Now()), source.Up.Stats.Frames
		}
		inShortReads, _ := read(64 << 10)
		took, sent := read(16 << 20)
		t.Logf("%v: %d responses for %d in %v, and %v in short READs", p, sent, needed, took, inShortReads)
		if took > inShortReads*3/2 {
			t.Errorf("seed %d: want at most half as long again", goodputSeed)
		}
	}
}

// At first the new queue's delay looks like the peer's timer.
func TestBulkHugeReadAskedForAtOnceFollowsAPortThatSlowsDown(t *testing.T) {
	skipUnderRace(t)
	for _, p := range []path{{100e6, short, 1 << 20, false}, {1e9, short, 256 << 10, false}} {
		n := sim.New(goodputSeed)
		source, sink := p.addSource(n), p.addSink(n)
		goBackN(n, sink)
		source.Up.Loss, sink.Down.Rate = 0.02, 10e9
		f := moveData(t, source, sink, ib.OpRead, 32<<20, withMTU(1024))
		n.RunUntil(time.Hour, func() bool { return f.sink.Stored > 4<<20 })
		source.Up.Loss, sink.Down.Rate = 0, p.rate
		n.Run(time.Second / 4)
		share, _ := measure(n, []flow{f}, p.rate, p.timeFor(32<<20))
		expectShare(t, share, 0.7, sink, f)
	}
}

// peakInFlight lets d pass, and returns the most that a flow had in flight.
func peakInFlight(n *sim.Network, f flow, d time.Duration) (peak int) {
	n.RunUntil(d, func() bool {
		peak = max(peak, f.from.InFlight())
		return false
	})
	return peak
}

func TestBulkWindowGrowsOnlyAsFarAsThePathNeeds(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []struct {
		path
		least, most int
	}{
		{path{rate: 1e9, rtt: short}, 32, 256},
		{path{rate: 1e9, rtt: 20 * time.Millisecond}, 600, 1000}, // The path holds 600 packets.
	} {
		for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
			n := sim.New(goodputSeed)
			f := moveData(t, c.addSource(n), c.addSink(n), op, 16<<20)
			n.Run(30 * c.rtt)
			if peak := peakInFlight(n, f, 200*time.Millisecond); peak < c.least || peak > c.most+32 {
				t.Errorf("seed %d: %v on %v has up to %d packets in flight, want %d to %d", goodputSeed, op, c.path, peak, c.least, c.most)
			}
		}
	}
}

func TestBulkSmallMessagesFillALongPath(t *testing.T) {
	skipUnderRace(t)
	p, n := path{rate: 100e6, rtt: 20 * time.Millisecond}, sim.New(goodputSeed)
	sink := p.addSink(n)
	f := moveData(t, p.addSource(n), sink, ib.OpWrite, 64, withPosted(8192))
	n.Run(20 * p.rtt)
	share, _ := measure(n, []flow{f}, p.rate, 10*p.rtt)
	expectShare(t, share, 0.9*64/(64+74), sink, f) // Each has 74 bytes of headers.
}

func TestBulkReadsFillAPathAtASmallDepth(t *testing.T) {
	skipUnderRace(t)
	for _, c := range []struct {
		path
		depth uint8
		want  float64
	}{
		{path{1e9, short, 256 << 10, false}, 1, 0.9},
		{path{100e6, short, 1 << 20, false}, 1, 0.9},
		{path{rate: 10e9, rtt: time.Millisecond}, 1, 0.7},
		{path{rate: 10e9, rtt: time.Millisecond}, 2, 0.85},
	} {
		n := sim.New(goodputSeed)
		sink := c.addSink(n)
		f := moveData(t, c.addSource(n), sink, ib.OpRead, 64<<20, withDepth(c.depth))
		n.Run(100 * c.rtt)
		share, _ := measure(n, []flow{f}, c.rate, c.timeFor(32<<20))
		expectShare(t, share, c.want, sink, f)
	}
}

func TestBulkWindowReachesTenGigabitsAtATenthOfASecond(t *testing.T) {
	skipUnderRace(t)
	if !*long {
		t.Skip("it moves 3 GB; run it with -long")
	}
	p, n := path{10e9, 100 * time.Millisecond, 0, false}, sim.New(goodputSeed)
	sink := p.addSink(n)
	f := moveData(t, p.addSource(n), sink, ib.OpWrite, 64<<20)
	n.Run(40 * p.rtt)
	share, _ := measure(n, []flow{f}, p.rate, 4*p.rtt)
	expectShare(t, share, 0.9, sink, f)
}

// Together the QPs use up the budget in one burst, so the shard has no pass for most of a round trip.
func TestBulkManyQPsFillALongPath(t *testing.T) {
	skipUnderRace(t)
	for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
		p, n := path{rate: 2.5e9, rtt: 20 * time.Millisecond}, sim.New(goodputSeed)
		source, sink := p.addSource(n), p.addSink(n)
		var flows []flow
		for range 64 {
			flows = append(flows, moveData(t, source, sink, op, 64<<10, withMTU(1024)))
		}
		n.Run(20 * p.rtt)
		share, _ := measure(n, flows, p.rate, 10*p.rtt)
		expectShare(t, share, 0.85, sink, flows[0])
	}
}

// The sink is a millisecond late for each arrival. The windows alone would let in 1,100 packets meanwhile.
func TestBudgetKeepsManyQPsWithinASmallRing(t *testing.T) {
	for _, op := range []ib.Op{ib.OpWrite, ib.OpRead} {
		p, n := path{rate: 10e9, rtt: short}, sim.New(goodputSeed)
		source, sink := p.addSource(n), p.addSink(n)
		source.ReceiveRing, sink.ReceiveRing = 256, 256
		flows := []flow{moveData(t, source, sink, op, 64<<10, withMTU(1024))}
		n.Run(time.Millisecond)
		sink.Latency = time.Millisecond
		for range 99 {
			flows = append(flows, moveData(t, source, sink, op, 64<<10, withMTU(1024)))
		}
		if _, fairness := measure(n, flows, p.rate, 200*time.Millisecond); sink.Overruns > 0 || fairness < 0.9 {
			t.Errorf("seed %d: %v overran the ring by %d frames, with fairness %.3f", goodputSeed, op, sink.Overruns, fairness)
		}
	}
}
