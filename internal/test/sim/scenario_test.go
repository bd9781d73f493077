package sim_test

import (
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

var (
	onlySeed  = flag.Uint64("seed", 0, "run only this seed")
	seeds     = flag.Uint64("seeds", 0, "run the seeds up to this, not the usual few")
	firstSeed = flag.Uint64("from", 1, "begin with this seed")
	long      = flag.Bool("long", false, "also run the tests that take long")
	trace     = flag.Bool("packets", false, "log every packet; use with -seed")
)

// A scenario is a random network with random work on it. It fails the test as soon as the
// transport breaks a promise.
type scenario struct {
	*sim.Network
	t    *testing.T
	seed uint64

	ops      []ib.Op
	maxSize  int
	jobsEach int
	lateness time.Duration // The most by which a receive is posted late.

	hugeSize int           // If not 0, the size of a few READs or WRITEs of a pattern.
	hugeLeft int           // How many of those are still to be planned.
	distance time.Duration // The most delay that each cable adds, a quarter of the round trip.
	slowPort float64       // If not 0, the rate of some switch ports.
	recovers map[ib.QPN]bool

	streams  []*stream
	outgoing map[ib.QPN]*stream
	incoming map[ib.QPN]*stream
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func (s *scenario) oneIn(n int) bool { return s.Rand.IntN(n) == 0 }

func (s *scenario) upTo(d time.Duration) time.Duration {
	return time.Duration(s.Rand.Int64N(int64(d) + 1))
}

func (s *scenario) randomBytes(n int) []byte {
	b := make([]byte, 0, n+8)
	for len(b) < n {
		b = binary.LittleEndian.AppendUint64(b, s.Rand.Uint64())
	}
	return b[:n]
}

func (s *scenario) failf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("seed %d at %v: %s\nreplay: go test ./internal/test/sim -run '^%s$' -seed %[1]d -packets",
		s.seed, time.Duration(s.Now()), fmt.Sprintf(format, args...), s.t.Name())
}

func newScenario(t *testing.T, seed uint64) *scenario {
	s := &scenario{Network: sim.New(seed), t: t, seed: seed, outgoing: map[ib.QPN]*stream{}, incoming: map[ib.QPN]*stream{}}
	s.IPv6, s.Tap = s.oneIn(4), s.tap
	// Hosts recover selectively or only go back N, in any mix. A small pool runs out.
	pools := map[*sim.Host]*transport.Pool{}
	s.Configure = func(h *sim.Host, c *transport.Config) {
		if _, chosen := pools[h]; !chosen {
			pools[h] = pick(s.Rand, nil, transport.NewPool(8), transport.NewPool(1024), transport.NewPool(1024))
		}
		c.Recovery, s.recovers[c.QPN] = pools[h], pools[h] != nil
	}
	s.recovers = map[ib.QPN]bool{}
	s.distance = pick(s.Rand, 0, 0, 0, 0, 0, 250*time.Microsecond, 5*time.Millisecond, 25*time.Millisecond)
	s.slowPort = pick(s.Rand, 0, 0, 0, 0, 100e6, 1e9)
	if s.oneIn(24) {
		s.hugeSize, s.hugeLeft = 64<<20>>s.Rand.IntN(8)-pick(s.Rand, 0, s.Rand.IntN(5000)), 2
	}
	s.maxSize = pick(s.Rand, 64, 1000, 1000, 5000, 5000, 13000, 80000)
	s.jobsEach = 1 + s.Rand.IntN(min(300, 800000/s.maxSize/2))
	s.lateness = pick(s.Rand, 0, 0, 500*time.Microsecond, 5*time.Millisecond)
	// Leaving operations out makes long runs of the others.
	for _, op := range []ib.Op{
		ib.OpSend, ib.OpSendImm, ib.OpSendInvalidate, ib.OpWrite, ib.OpWriteImm, ib.OpRead, ib.OpCompareSwap,
		ib.OpFetchAdd, ib.OpAtomicWrite, ib.OpBindWindow, ib.OpLocalInvalidate, ib.OpWrite, ib.OpRead,
	} {
		if s.oneIn(2) {
			s.ops = append(s.ops, op)
		}
	}
	s.ops = append(s.ops, pick(s.Rand, ib.OpSend, ib.OpWrite, ib.OpRead))
	return s
}

// addHost keeps losses low enough that eight in a row, which rightly fail a QP, do not happen.
func (s *scenario) addHost() *sim.Host {
	h := s.AddHost(sim.Link{
		Delay: s.upTo(20*time.Microsecond) + pick(s.Rand, s.distance, s.upTo(s.distance)), Rate: pick(s.Rand, 10e9, 25e9, 100e9),
		Loss: pick(s.Rand, 0, 0.002, 0.02), Corrupt: pick(s.Rand, 0, 0.005),
		Duplicate: pick(s.Rand, 0, 0.01, 0.1), Reorder: pick(s.Rand, 0, 0.01, 0.05),
		MaxLate: pick(s.Rand, 5*time.Microsecond, 100*time.Microsecond, 10*time.Millisecond),
	})
	h.SendRing, h.Latency = pick(s.Rand, 1, 8, 32, 128), pick(s.Rand, 0, 2*time.Microsecond, 50*time.Microsecond)
	h.Queue = sim.Queue{Limit: pick(s.Rand, 0, 256<<10), MarkMin: 5 << 10, MarkMax: pick(s.Rand, 0, 200<<10), MarkChance: 0.1}
	if s.slowPort > 0 && !s.oneIn(3) {
		h.Down.Rate, h.Queue.Limit = s.slowPort, pick(s.Rand, 256<<10, 1<<20)
	}
	return h
}

// leastTimeout returns the smallest timeout attribute that outlasts a round trip with full queues.
func (s *scenario) leastTimeout() (code uint8) {
	longest := 4 * s.distance
	if s.slowPort > 0 {
		longest += time.Duration(8 << 20 / s.slowPort * float64(time.Second))
	}
	code = 9
	for 4096*time.Nanosecond<<code < longest {
		code++
	}
	return code
}

// connect joins two endpoints, and starts a stream towards each that has inboxes.
func (s *scenario) connect(a, b *sim.Endpoint, atA, atB []*inbox) {
	attr := sim.DefaultAttr()
	attr.MTU, attr.Timeout, attr.MinRNRTimer = 256<<s.Rand.IntN(5), s.leastTimeout()+uint8(s.Rand.IntN(4)), uint8(8+s.Rand.IntN(8))
	attr.MaxReads, attr.MaxPeerReads = pick[uint8](s.Rand, 1, 2, 3, 16, 128), pick[uint8](s.Rand, 1, 4, 16)
	attr.SendPSN, attr.RecvPSN = s.firstPSN(), s.firstPSN()
	if err := sim.Connect(a, b, attr); err != nil {
		s.failf("%v", err)
	}
	s.addStream(a, b, atB)
	s.addStream(b, a, atA)
}

// firstPSN is often just before the wrap, or before the point where signed PSNs would wrap.
func (s *scenario) firstPSN() ib.PSN {
	return pick(s.Rand, 0, 0, 1<<23, ib.PSN(s.Rand.Uint32())).Add(-s.Rand.IntN(2 * s.jobsEach))
}

func (s *scenario) addStream(from, to *sim.Endpoint, inboxes []*inbox) {
	if len(inboxes) > 0 {
		st := &stream{scenario: s, from: from, to: to, attr: from.Snapshot().Attr, inboxes: inboxes}
		s.streams, s.outgoing[from.QPN], s.incoming[to.QPN] = append(s.streams, st), st, st
		st.start()
	}
}

func (s *scenario) tap(from *sim.Endpoint, p *wire.Packet) bool {
	if *trace {
		s.t.Logf("%v QP %d: %v %#x, syndrome %#x, MSN %d", time.Duration(s.Now()), from.QPN, p.Opcode, p.PSN, p.Syndrome, p.MSN)
	}
	switch {
	case p.Opcode == wire.CNP:
	case p.Opcode.Is(wire.Response):
		s.incoming[from.QPN].sawResponse(p)
	default:
		s.outgoing[from.QPN].sawRequest(p)
	}
	return true
}

// run lets all streams finish, and then the frames that are still on their way arrive.
func (s *scenario) run() {
	for _, st := range s.streams {
		if !s.RunUntil(10*time.Hour, st.done) {
			s.failf("QP %d is stuck after %d of %d requests: %v", st.from.QPN, st.checked, len(st.jobs), st.from.Counters())
		}
	}
	s.Run(10 * time.Second)
	for _, st := range s.streams {
		st.checkEnd()
	}
}

// A buffer is a scatter list whose every element is a region of its own, so that an overrun fails.
type buffer []*sim.Region

func (s *scenario) newBuffer(m *sim.Memory, size int) (b buffer) {
	for range s.Rand.IntN(4) {
		n := s.Rand.IntN(size + 1)
		b, size = append(b, m.Register(make([]byte, n))), size-n
	}
	return append(b, m.Register(make([]byte, size)))
}

func (b buffer) list() (list []ib.SGE) {
	for _, r := range b {
		list = append(list, r.SGE)
	}
	return list
}

func (b buffer) fill(data []byte) {
	for _, r := range b {
		data = data[copy(r.Bytes, data):]
	}
}

func (b buffer) bytes() (data []byte) {
	for _, r := range b {
		data = append(data, r.Bytes...)
	}
	return data
}

// stored returns how many bytes have been written to the buffer.
func (b buffer) stored() (n int) {
	for _, r := range b {
		n += int(r.Stored)
	}
	return n
}

func (b buffer) revoke(m *sim.Memory) {
	for _, r := range b {
		m.Revoke(r)
	}
}

// An inbox is a receive queue that gets exactly as many receives as messages will need.
type inbox struct {
	*scenario
	queue   *sim.ReceiveQueue
	memory  *sim.Memory
	buffers []buffer          // By ID.
	next    map[ib.QPN]uint64 // The least ID that each QP may complete.
}

func (s *scenario) newInbox(q *sim.ReceiveQueue, m *sim.Memory) *inbox {
	in := &inbox{scenario: s, queue: q, memory: m, next: map[ib.QPN]uint64{}}
	q.OnCompletion = func(c transport.Completion) {
		if c.ID < in.next[c.QPN] || in.buffers[c.ID] == nil {
			s.failf("QP %d completed receive %d twice or out of order", c.QPN, c.ID)
		}
		in.next[c.QPN] = c.ID + 1
		s.incoming[c.QPN].received(in, c)
	}
	return in
}

// provide posts one more receive, perhaps too late to avoid an RNR NAK.
func (in *inbox) provide() {
	in.After(in.upTo(in.lateness), func() {
		b := in.newBuffer(in.memory, in.maxSize)
		in.queue.Post(transport.ReceiveRequest{ID: uint64(len(in.buffers)), SGEs: b.list()})
		in.buffers = append(in.buffers, b)
	})
}

// take returns the bytes of a receive that is complete, and revokes its keys.
func (in *inbox) take(id uint64) []byte {
	b := in.buffers[id]
	in.buffers[id] = nil
	b.revoke(in.memory)
	return b.bytes()
}

// forSeeds runs the scenario that build makes of each seed, and returns the sums of the counters.
func forSeeds(t *testing.T, build func(*scenario)) map[string]uint64 {
	first, last := *firstSeed, uint64(120)
	switch {
	case *onlySeed != 0:
		first, last = *onlySeed, *onlySeed
	case *seeds != 0:
		last = *seeds
	}
	sums := map[string]uint64{}
	for seed := first; seed <= last; seed++ {
		s := newScenario(t, seed)
		s.runWith(build)
		for _, st := range s.streams {
			for _, e := range []*sim.Endpoint{st.from, st.to} {
				for name, n := range e.Counters() {
					sums[name] += n
				}
			}
		}
	}
	return sums
}

// runWith names the seed even if the transport panics.
func (s *scenario) runWith(build func(*scenario)) {
	defer func() {
		if cause := recover(); cause != nil {
			s.t.Errorf("seed %d panics", s.seed)
			panic(cause)
		}
	}()
	build(s)
	s.run()
}
