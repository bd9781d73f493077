package loss

import (
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestFourHostsShareASlowPort(t *testing.T) {
	b := newBridge(t)
	sink := b.addNode(t)
	b.slowDown(t, "100mbit", "256kb")
	const size, messages = 1 << 20, 4
	var ends [4][2]*rig.End
	for i := range ends {
		sender := b.addNode(t)
		sender.logCountersOnFailure(t)
		ends[i][0], ends[i][1] = rig.Connected(t, sender.Open(t), sink.Open(t), rig.Options{Size: size * messages})
		ends[i][0].Fill(0, size*messages, uint32(i))
	}
	for offset := 0; offset < size*messages; offset += size {
		for _, e := range ends {
			there := e[1].MR.Remote()
			there.Addr += uint64(offset)
			e[0].Post(verbs.SendWR{Op: verbs.OpWrite, SGEs: e[0].Range(offset, size), Remote: there})
		}
	}
	for _, e := range ends {
		for range messages {
			e[0].Done()
		}
		e[1].ExpectBytes(0, e[0].MR.Bytes())
	}
	if queue := b.Run(t, "tc", "-s", "qdisc", "show", "dev", "port1"); strings.Contains(queue, "dropped 0,") {
		t.Errorf("the queue never overflowed: %s", queue)
	}
}

// crowdDepth is the depth of each send queue in a crowd, and a new QP's whole window.
const crowdDepth = 32

// A crowd is many connections between two nodes, whose requests complete on one CQ.
type crowd struct {
	sender, receiver node
	cq               *verbs.CQ
	from, to         []*rig.End
}

func newCrowd(t *testing.T, size int) crowd {
	b := newBridge(t)
	return crowdBetween(t, b.addNode(t), b.addNode(t), size, rig.Options{})
}

// crowdBetween connects QPs that all use one region on each node.
func crowdBetween(t *testing.T, sender, receiver node, size int, o rig.Options) crowd {
	c := crowd{sender: sender, receiver: receiver}
	c.sender.logCountersOnFailure(t)
	c.receiver.logCountersOnFailure(t)
	from, to := rig.NewEnd(t, c.sender.Open(t), o), rig.NewEnd(t, c.receiver.Open(t), o)
	c.cq = rig.Must(from.Dev.CreateCQ(size * crowdDepth))(t)
	for range size {
		x := from.Sibling(verbs.QPConfig{SendCQ: c.cq, SendDepth: crowdDepth, RecvDepth: 1})
		y := to.Sibling(verbs.QPConfig{SendDepth: 1, RecvDepth: 1})
		rig.Connect(x, y)
		c.from, c.to = append(c.from, x), append(c.to, y)
	}
	return c
}

func (c crowd) fillQueues(op verbs.Op) { c.post(op, 1024, crowdDepth) }

// post gives each QP count requests.
func (c crowd) post(op verbs.Op, size, count int) {
	for i, x := range c.from {
		x.Post(slices.Repeat([]verbs.SendWR{{Op: op, SGEs: x.Range(0, size), Remote: c.to[i].MR.Remote()}}, count)...)
	}
}

// await waits for count completions of each QP, and counts them by status.
func (c crowd) await(t *testing.T, count int) map[verbs.Status]int {
	t.Helper()
	statuses, done := map[verbs.Status]int{}, make([]verbs.Completion, 256)
	for left := len(c.from) * count; left > 0; {
		n := rig.Must(c.cq.Wait(rig.Context(t), done))(t)
		for _, completion := range done[:n] {
			statuses[completion.Status]++
		}
		left -= n
	}
	return statuses
}

func (c crowd) expectSuccess(t *testing.T, count int) {
	t.Helper()
	if statuses := c.await(t, count); statuses[verbs.StatusSuccess] != len(c.from)*count {
		t.Fatalf("the requests ended as %v", statuses)
	}
}

// expectNoOverrun allows for a few frames, since probes are outside the budget.
func expectNoOverrun(t *testing.T, n node) {
	t.Helper()
	var dropped, received uint64
	if testhost.OnUDP() {
		dropped, received = n.counter(t, "udp_rx_dropped"), n.counter(t, "udp_rcvd_trains")
	} else {
		dropped, received = n.counter(t, "xsk_rx_ring_full")+n.counter(t, "xsk_rx_dropped"), n.counter(t, "rcvd_pkts")
	}
	t.Logf("%d frames were received and %d dropped", received, dropped)
	if dropped > received/20 {
		t.Errorf("the rings of %v were overrun", n.IPv4)
	}
}

// expectProgress requires that one more connection works beside the crowd.
func (c crowd) expectProgress(t *testing.T) {
	x, y := rig.Connected(t, c.sender.Open(t), c.receiver.Open(t), rig.Options{})
	for range 5 {
		rig.Everything(x, y, 60000)
	}
}

func TestThousandsOfQPsDoNotOverrunTheRings(t *testing.T) {
	c := newCrowd(t, 2000)
	for _, op := range []verbs.Op{verbs.OpWrite, verbs.OpRead, verbs.OpWrite} {
		c.fillQueues(op)
		c.expectSuccess(t, crowdDepth)
	}
	expectNoOverrun(t, c.sender)
	expectNoOverrun(t, c.receiver)
}

// These QPs have no ACK timer, so only their probes can show that they are not being heard.
func TestQPsWhosePeersAreGoneDoNotHoldUpOthers(t *testing.T) {
	c := newCrowd(t, 200)
	for i, x := range c.from {
		x.Tune(verbs.QPAttr{Timeout: 0}, verbs.AttrTimeout)
		rig.Check(t, c.to[i].QP.Close())
	}
	c.fillQueues(verbs.OpWrite)
	c.expectProgress(t)
	if n := c.receiver.counter(t, "drop_no_qp"); n < 1024 {
		t.Errorf("only %d packets went unheard, which would not fill the budget", n)
	}
}

func TestQPsThatWaitForReceivesDoNotHoldUpOthers(t *testing.T) {
	c := newCrowd(t, 200)
	c.fillQueues(verbs.OpSend)
	testhost.Eventually(t, "many RNR NAKs", func() bool { return c.sender.counter(t, "rcvd_rnr_err") > 5000 })
	c.expectProgress(t)
}
