package budget

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"
)

// A fate is what becomes of a QP's packets.
type fate uint8

const (
	answered fate = iota
	unheard       // Its peer is gone.
	refused       // Each draws an RNR NAK.
)

const (
	tick       = 10 * time.Microsecond
	sendRate   = 8 // Packets in a tick.
	silentTime = 28 * time.Millisecond
	rnrTime    = 640 * time.Microsecond
	endless    = 1 << 40
)

// A fakeQP sends as far as it is let, and knows its true round trips.
type fakeQP struct {
	Flow
	to                         *fakeHost
	fate                       fate
	left, flying, done         int
	ready, held, isStalled     bool
	least, smoothed, resumesAt time.Duration
}

func (q *fakeQP) HeldBackPSNs() int {
	if q.held {
		return 1
	}
	return 0
}

func (q *fakeQP) InFlight() int                              { return q.flying }
func (q *fakeQP) Stalled() bool                              { return q.isStalled }
func (q *fakeQP) RoundTrip() (least, smoothed time.Duration) { return q.least, q.smoothed }

type packet struct {
	qp        *fakeQP
	sent, due time.Duration
}

// A fakeHost takes rate packets from its ring in a tick. Its answers are on the way for delay.
type fakeHost struct {
	addr          netip.Addr
	rate          int
	delay         time.Duration
	ring, answers []packet
	deepest       int
}

// A network drives a budget as a worker does, in virtual time.
type network struct {
	budget       *Budget[string]
	now          time.Duration
	hosts        []*fakeHost
	ready        []*fakeQP
	behind       bool     // The delay of answers is spent in the worker's own ring.
	silent, naks []packet // Each in the order of its timers.
}

func newNetwork(depth int) *network {
	n := &network{budget: New[string](new(Device))}
	n.budget.SetDepth(depth)
	return n
}

func (n *network) addHost(rate int, delay time.Duration) *fakeHost {
	h := &fakeHost{addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(len(n.hosts))}), rate: rate, delay: delay}
	n.hosts = append(n.hosts, h)
	return h
}

func (n *network) addQPs(count int, client string, to *fakeHost, f fate, packets int) (qps []*fakeQP) {
	for range count {
		q := &fakeQP{to: to, fate: f, left: packets}
		n.budget.Join(&q.Flow, q, client, to.addr, func() { n.wake(q) })
		n.wake(q)
		qps = append(qps, q)
	}
	return qps
}

func (n *network) wake(q *fakeQP) {
	if !q.ready {
		q.ready, n.ready = true, append(n.ready, q)
	}
}

// turn returns how many packets the QP has sent.
func (n *network) turn(q *fakeQP) (sent int) {
	ceiling := q.BeginTurn()
	q.ready, q.held = false, false
	for ; sent < Turn && q.left > 0 && !q.isStalled; sent++ {
		if q.flying >= ceiling {
			q.held = true
			break
		}
		q.left--
		q.flying++
		q.to.ring = append(q.to.ring, packet{qp: q, sent: n.now})
		if q.fate == unheard && q.flying == 1 {
			n.silent = append(n.silent, packet{qp: q, due: n.now + silentTime})
		}
	}
	q.EndTurn(false)
	if sent == Turn {
		n.wake(q)
	}
	return sent
}

func (n *network) takeDue(queue *[]packet, f func(packet)) {
	for len(*queue) > 0 && (*queue)[0].due <= n.now {
		f((*queue)[0])
		*queue = (*queue)[1:]
	}
}

func (n *network) answer(p packet) {
	q := p.qp
	switch {
	case q.fate == answered:
		q.flying--
		q.done++
		q.smoothed = n.now - p.sent
		if q.least == 0 || q.smoothed < q.least {
			q.least = q.smoothed
		}
	case q.fate == refused && !q.isStalled && p.sent >= q.resumesAt:
		q.left, q.flying, q.isStalled, q.resumesAt = q.left+q.flying, 0, true, n.now+rnrTime
		n.naks = append(n.naks, packet{qp: q, due: q.resumesAt})
	default:
		return
	}
	q.Received(n.now)
}

func (n *network) step() {
	n.now += tick
	for _, h := range n.hosts {
		h.deepest = max(h.deepest, len(h.ring))
		for range min(h.rate, len(h.ring)) {
			h.ring[0].due = n.now + h.delay
			h.answers, h.ring = append(h.answers, h.ring[0]), h.ring[1:]
		}
		n.takeDue(&h.answers, n.answer)
	}
	n.takeDue(&n.silent, func(p packet) {
		p.qp.flying, p.qp.isStalled = 0, true
		p.qp.Update()
	})
	n.takeDue(&n.naks, func(p packet) {
		p.qp.isStalled = false
		p.qp.Update()
		n.wake(p.qp)
	})
	if !n.behind {
		n.budget.Drained(n.now)
	}
	n.budget.Admit()
	for sent := 0; sent < sendRate && len(n.ready) > 0; {
		q := n.ready[0]
		n.ready = n.ready[1:]
		sent += n.turn(q)
	}
}

func (n *network) run(d time.Duration) {
	for range d / tick {
		n.step()
	}
}

// until returns how long it takes for something to be true, up to 10 s.
func (n *network) until(done func() bool) time.Duration {
	start := n.now
	for !done() && n.now-start < 10*time.Second {
		n.step()
	}
	return n.now - start
}

// ping returns how long one packet of a new QP takes.
func (n *network) ping(client string, to *fakeHost) time.Duration {
	q := n.addQPs(1, client, to, answered, 1)[0]
	return n.until(func() bool { return q.done == 1 })
}

func total(qps []*fakeQP) (done, flying int) {
	for _, q := range qps {
		done, flying = done+q.done, flying+q.flying
	}
	return done, flying
}

func expectEqualShares(t *testing.T, groups ...[]*fakeQP) {
	t.Helper()
	var shares []int
	for _, g := range groups {
		done, _ := total(g)
		shares = append(shares, done)
	}
	if least := slices.Min(shares); least == 0 || least < slices.Max(shares)*3/4 {
		t.Errorf("the shares are %v", shares)
	}
}

func TestQueueAtAHostFollowsTheDepthOfTheRing(t *testing.T) {
	for depth, want := range map[int]int{128: 64, 256: 128, 2048: 1024, 4096: 1024, 0: 1024} {
		n := newNetwork(depth)
		h := n.addHost(4, 0)
		n.addQPs(500, "a", h, answered, endless)
		n.run(20 * time.Millisecond)
		if h.deepest < want-Turn || h.deepest > want+Turn {
			t.Errorf("a ring of %d held up to %d packets, want about %d", depth, h.deepest, want)
		}
	}
}

func TestClientsShareFirstAndQPsSecond(t *testing.T) {
	n := newNetwork(4096)
	h := n.addHost(4, 0)
	many, few, one := n.addQPs(200, "many", h, answered, endless), n.addQPs(3, "few", h, answered, endless), n.addQPs(1, "one", h, answered, endless)
	n.run(500 * time.Millisecond)
	expectEqualShares(t, many, few, one)
	expectEqualShares(t, slices.Collect(slices.Chunk(many, 1))...)
	for _, client := range []string{"many", "another"} {
		if wait := n.ping(client, h); wait > 4*time.Millisecond { // The ring alone takes 2.6 ms.
			t.Errorf("a lone packet of client %s took %v", client, wait)
		}
	}
}

func TestAnswersFromAllHostsFitOurOwnRing(t *testing.T) {
	for _, hosts := range []int{2, 8, 100} {
		const depth = 1024
		n := newNetwork(depth)
		var groups [][]*fakeQP
		for range hosts {
			groups = append(groups, n.addQPs(4, "a", n.addHost(1, 200*time.Microsecond), answered, endless))
		}
		all := slices.Concat(groups...)
		for range 5000 {
			n.step()
			if _, flying := total(all); flying > depth*7/8+Turn {
				t.Fatalf("%d packets are in flight to %d hosts", flying, hosts)
			}
		}
		expectEqualShares(t, groups...)
	}
}

func TestSlowHostsLeaveRoomForAFastOne(t *testing.T) {
	n := newNetwork(4096)
	for range 8 {
		n.addQPs(4, "a", n.addHost(0, 0), answered, endless)
	}
	n.run(10 * time.Millisecond)
	fast := n.addQPs(1, "a", n.addHost(4, 0), answered, 4000)[0]
	if took := n.until(func() bool { return fast.done == 4000 }); took > 11*time.Millisecond {
		t.Errorf("10 ms of packets took %v", took)
	}
}

func TestDeadQPsAreSoonFoundOut(t *testing.T) {
	for client, longest := range map[string]time.Duration{"another": 3 * time.Millisecond, "dead": silentTime + 3*time.Millisecond} {
		n := newNetwork(4096)
		h := n.addHost(4, 0)
		dead := n.addQPs(3000, "dead", h, unheard, endless)
		n.run(time.Millisecond)
		if wait := n.ping(client, h); wait > longest {
			t.Errorf("a packet of client %s took %v", client, wait)
		}
		n.until(func() bool { return !slices.ContainsFunc(dead, func(q *fakeQP) bool { return !q.isStalled }) })
		if n.now > 6*silentTime || h.deepest > 2*maxHostLimit {
			t.Errorf("trying them all took %v, and queued up to %d packets", n.now, h.deepest)
		}
	}
}

func TestQPsInRNRHoldLittle(t *testing.T) {
	for _, client := range []string{"another", "refused"} {
		n := newNetwork(4096)
		h := n.addHost(4, 0)
		waiting := n.addQPs(1000, "refused", h, refused, endless)
		n.run(20 * time.Millisecond)
		healthy := n.addQPs(1, client, h, answered, 40000)[0]
		if took := n.until(func() bool { return healthy.done == 40000 }); took > 120*time.Millisecond {
			t.Errorf("100 ms of packets of client %s took %v", client, took)
		}

		recovered := waiting[0]
		n.until(func() bool { return recovered.isStalled })
		n.run(rnrTime - tick)
		recovered.fate = answered
		if took := n.until(func() bool { return recovered.done >= 40000 }); took > 130*time.Millisecond {
			t.Errorf("100 ms of packets took %v once the receiver was ready", took)
		}
	}
}

func TestLongPathIsFilledAndItsRingIsNot(t *testing.T) {
	for _, c := range []struct {
		depth int
		delay time.Duration
	}{{4096, 2 * time.Millisecond}, {4096, 20 * time.Millisecond}, {256, 2 * time.Millisecond}} {
		n := newNetwork(c.depth)
		h := n.addHost(4, c.delay)
		qps := n.addQPs(4, "a", h, answered, endless)
		n.run(20 * c.delay)
		before, _ := total(qps)
		h.deepest = 0
		n.run(10 * c.delay)
		after, _ := total(qps)
		if most := h.rate * int(10*c.delay/tick); after-before < most*9/10 || h.deepest > c.depth {
			t.Errorf("%+v: %d of %d packets arrived, and the ring held up to %d", c, after-before, most, h.deepest)
		}
	}
}

func TestWaitInOurOwnRingIsNoLongPath(t *testing.T) {
	const depth = 1024
	n := newNetwork(depth)
	n.behind = true
	var qps []*fakeQP
	for range 8 {
		qps = append(qps, n.addQPs(4, "a", n.addHost(1, 5*time.Millisecond), answered, endless)...)
	}
	n.run(100 * time.Millisecond)
	if _, flying := total(qps); flying > depth {
		t.Errorf("%d packets are in flight towards a ring of %d", flying, depth)
	}
}

func TestBusyWorkersDivideTheRing(t *testing.T) {
	var device Device
	var workers [4]*network
	var qps [4][]*fakeQP
	for i := range workers {
		workers[i] = &network{budget: New[string](&device)}
		workers[i].budget.SetDepth(1024)
		qps[i] = workers[i].addQPs(2, "a", workers[i].addHost(1, 0), answered, endless)
	}
	for range 1000 {
		for _, w := range workers {
			w.step()
		}
	}
	if _, flying := total(slices.Concat(qps[:]...)); flying > 512+4*Turn {
		t.Errorf("four workers have %d packets in flight", flying)
	}
	for _, q := range slices.Concat(qps[1:]...) {
		q.Leave()
	}
	workers[0].run(10 * time.Millisecond)
	if _, flying := total(qps[0]); flying < 512-Turn {
		t.Errorf("one worker has only %d packets in flight", flying)
	}
}

func TestQPsThatComeAndGoLeaveNothingBehind(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random, n := rand.New(rand.NewPCG(seed, 0)), newNetwork(256)
	n.addHost(2, 0)
	n.addHost(4, time.Millisecond)
	var qps []*fakeQP
	leave := func(q *fakeQP) {
		q.left = 0
		q.Leave()
	}
	for range 2000 {
		client, to := string(rune('a'+random.IntN(5))), n.hosts[random.IntN(2)]
		qps = append(qps, n.addQPs(1, client, to, fate(random.IntN(3)), random.IntN(100))...)
		if q := qps[random.IntN(len(qps))]; random.IntN(2) == 0 {
			leave(q)
		}
		n.run(tick * time.Duration(random.IntN(10)))
	}
	unfinished := func(q *fakeQP) bool { return q.fate == answered && q.left > 0 }
	if n.until(func() bool { return !slices.ContainsFunc(qps, unfinished) }) >= 10*time.Second {
		t.Error("a healthy QP never finished")
	}
	for _, q := range qps {
		leave(q)
	}
	b := n.budget
	b.Admit()
	if len(b.hosts)+len(b.accounts)+b.ring.used != 0 || b.ring.waiting.first != nil || b.ring.device.busyWorkers.Load() != 0 {
		t.Errorf("%d hosts and %d accounts are left, and %+v", len(b.hosts), len(b.accounts), b.ring)
	}
}

func TestWaitingInLineAllocatesNothing(t *testing.T) {
	b, qps := New[int](new(Device)), make([]fakeQP, 200)
	admitted := 0
	for i := range qps {
		b.Join(&qps[i].Flow, &qps[i], i%7, netip.IPv6Loopback(), func() { admitted++ })
	}
	allocations := testing.AllocsPerRun(20, func() {
		for i := range qps {
			q := &qps[i]
			q.flying = 0
			q.Received(0)
			q.flying, q.held = q.BeginTurn(), true
			q.EndTurn(false)
			b.Admit()
		}
	})
	if allocations > 0 || admitted == 0 {
		t.Errorf("%v allocations for each round, and %d admissions", allocations, admitted)
	}
}

func TestSuspendedQPsLeaveTheirRoomToOthers(t *testing.T) {
	n := newNetwork(4096)
	h := n.addHost(4, 0)
	paused := n.addQPs(1, "paused", h, unheard, endless)[0]
	n.run(time.Millisecond)
	room := &paused.account.host.live
	if room.used == 0 {
		t.Fatal("the QP holds no room")
	}
	paused.Suspend()
	if room.used != 0 {
		t.Errorf("it still holds room for %d packets", room.used)
	}
}
