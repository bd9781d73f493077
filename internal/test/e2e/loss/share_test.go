package loss

import (
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// usualTimeout is the ACK timeout that most programs set: 67 ms.
const usualTimeout = 14

func (c crowd) setTimeout(timeout uint8) {
	for _, x := range c.from {
		x.Tune(verbs.QPAttr{Timeout: timeout}, verbs.AttrTimeout)
	}
}

func TestLongReadThroughASlowPort(t *testing.T) {
	const size = 32 << 20
	b := newBridge(t)
	c := crowdBetween(t, b.addNode(t), b.addNode(t), 1, rig.Options{Size: size})
	b.slowDown(t, "100mbit", "1mb")
	c.setTimeout(usualTimeout)
	data := c.to[0].Fill(0, size, 1)
	c.post(verbs.OpRead, size, 1)
	c.expectSuccess(t, 1)
	c.from[0].ExpectBytes(0, data)
	if sent, needed := c.receiver.counter(t, "sent_pkts"), uint64(size/4096); sent > needed*3/2 {
		t.Errorf("%d responses were sent, where %d would do", sent, needed)
	}
}

func TestReadsFromManyHostsFitOneRing(t *testing.T) {
	const hosts, qps, size = 8, 32, 2 << 20
	b := newBridge(t)
	sink := b.addNode(t)
	var crowds [hosts]crowd
	for i := range crowds {
		crowds[i] = crowdBetween(t, sink, b.addNode(t), qps, rig.Options{Size: size})
		crowds[i].to[0].Fill(0, size, uint32(i))
		if !testhost.Race() { // Nine daemons with the race detector pause for longer than that.
			crowds[i].setTimeout(usualTimeout)
		}
	}
	for _, c := range crowds {
		c.post(verbs.OpRead, size, 1)
	}
	for _, c := range crowds {
		c.expectSuccess(t, 1)
		c.from[0].ExpectBytes(0, c.to[0].MR.Bytes())
	}
	expectNoOverrun(t, sink)
}

// On a bare veth pair all of a worker's frames arrive on one queue. A bridge would spread them.
func TestSmallRingsAreNotOverrun(t *testing.T) {
	const size, count = 64 << 10, 8
	for _, workers := range []string{"1", "3"} {
		t.Run("workers "+workers, func(t *testing.T) {
			a, b := testhost.Pair(t, netlab.Wire{MTU: 4200, Queues: 64})
			c := crowdBetween(t, startNode(t, a, "--workers", workers), startNode(t, b), 100, rig.Options{})
			for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead} {
				c.post(op, size, count)
				c.expectSuccess(t, count)
			}
			expectNoOverrun(t, c.sender)
			expectNoOverrun(t, c.receiver)
		})
	}
}

// A bystander is a healthy connection beside a crowd.
type bystander struct {
	name     string
	from, to *rig.End
}

// bystanders returns one of another client, one of the crowd's own, and one in the other direction.
func (c crowd) bystanders(t *testing.T) []bystander {
	all := []bystander{{name: "another client"}, {name: "the same client"}, {name: "the other host"}}
	all[0].from, all[0].to = rig.Connected(t, c.sender.Open(t), c.receiver.Open(t), rig.Options{})
	all[1].from, all[1].to = rig.Connected(t, c.from[0].Dev, c.to[0].Dev, rig.Options{})
	all[2].from, all[2].to = rig.Connected(t, c.receiver.Open(t), c.sender.Open(t), rig.Options{})
	return all
}

// roundTrips sends small WRITEs, each of which waits for the answer to a READ. They are posted at
// once, so that their pace does not depend on when this process runs.
func (b bystander) roundTrips(count int) {
	word, there := b.from.Range(0, 8), b.to.MR.Remote()
	for range count {
		b.from.Post(
			verbs.SendWR{Op: verbs.OpRead, SGEs: word, Remote: there},
			verbs.SendWR{Op: verbs.OpWrite, SGEs: word, Remote: there, Flags: verbs.SendFence},
		)
	}
	for range 2 * count {
		b.from.Done()
	}
}

func TestSmallWritesPassLongReads(t *testing.T) {
	const size = 128 << 20
	b := newBridge(t)
	c := crowdBetween(t, b.addNode(t), b.addNode(t), 16, rig.Options{Size: size})
	others := c.bystanders(t)
	c.post(verbs.OpRead, size, 1)
	testhost.Eventually(t, "responses", func() bool { return c.sender.counter(t, "rcvd_pkts") > 2000 })
	for _, other := range others {
		other.roundTrips(5)
		if n := rig.Must(c.cq.Poll(make([]verbs.Completion, 1)))(t); n > 0 {
			t.Fatalf("a long READ ended before the WRITEs of %s", other.name)
		}
	}
}

func TestSmallWritesPassDeadQPs(t *testing.T) {
	const size, turn = 3000, 16
	c := newCrowd(t, 1)
	others := c.bystanders(t)
	here, gone := c.from[0].Endpoint(), c.to[0].Endpoint()
	rig.Check(t, c.to[0].QP.Close())
	c.cq = rig.Must(c.from[0].Dev.CreateCQ(2 * size))(t)
	first := c.from[0]
	c.from, c.to = nil, slices.Repeat(c.to, size)
	for range size {
		x := first.Sibling(verbs.QPConfig{SendCQ: c.cq, SendDepth: 2, RecvDepth: 1})
		rig.Check(t, x.QP.Connect(here, gone))
		c.from = append(c.from, x)
	}
	c.setTimeout(usualTimeout + 2) // Retries would soon outnumber the packets that are counted below.
	c.post(verbs.OpWrite, 64<<10, 2)
	for _, other := range others {
		other.roundTrips(1)
		if n := c.receiver.counter(t, "drop_no_qp"); n >= size*turn {
			t.Errorf("the WRITE of %s waited for %d packets, a turn of every dead QP", other.name, n)
		}
	}
	if statuses := c.await(t, 2); statuses[verbs.StatusRetryExceeded] != size {
		t.Errorf("the requests ended as %v", statuses)
	}
}

func TestSmallWritesPassQPsInRNR(t *testing.T) {
	const size, trips = 1000, 50
	c := newCrowd(t, size)
	others := c.bystanders(t)
	c.fillQueues(verbs.OpSend)
	refusals := func() uint64 { return c.sender.counter(t, "rcvd_rnr_err") }
	testhost.Eventually(t, "many RNR NAKs", func() bool { return refusals() > 3*size })
	for _, other := range others {
		before := refusals()
		other.roundTrips(trips)
		each := (refusals() - before) / trips
		if t.Logf("each WRITE of %s waited for %d RNR NAKs", other.name, each); each > size*3/4 {
			t.Errorf("that is about one for every QP")
		}
	}
}
