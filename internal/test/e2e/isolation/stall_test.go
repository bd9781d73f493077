package isolation

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

func TestAStoppedClientStallsNobody(t *testing.T) {
	const variable = "RXED_TEST_STOPPED_CLIENT"
	if socket := os.Getenv(variable); socket != "" {
		dev := rig.Daemon{Socket: socket}.Open(t)
		a, b := rig.Connected(t, dev, dev, rig.Options{Registered: true, Size: 1 << 20})
		for range 1000 {
			fmt.Println("round")
			rig.Everything(a, b, 200_000)
		}
		return
	}
	d := loopback(t)
	n := newNeighbour(t, d, d)
	cmd := exec.Command(rig.Must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+d.Socket, "TMPDIR="+t.TempDir())
	client := testhost.Local.StartCmd(t, cmd)
	for range 5 {
		client.WaitFor(t, "round")
		client.Signal(t, unix.SIGSTOP)
		n.works()
		client.Signal(t, unix.SIGCONT)
	}
}

func TestBlockingAndFullDescriptorsStallNobody(t *testing.T) {
	const events = 2000 // Far more than a socket holds.
	d := loopback(t)
	n, c := newNeighbour(t, d, d), d.raw(t, alice)
	rig.Check(t, unix.SetNonblock(c.events, false))
	rig.Check(t, unix.SetNonblock(c.kicks[0], false))
	rig.Refused(t, unix.Sendto(c.events, []byte{1}, unix.MSG_NOSIGNAL, nil), unix.EPIPE)
	q := c.qp(ib.RC, c.cq(1), 1)
	rig.Must(unix.Write(c.kicks[0], rig.Word(math.MaxUint64-1)))(t)
	for range events { // Each flush raises an event.
		q.cq.Armed.Store(abi.ArmedAny)
		q.receive(ib.SGE{})
		q.moveTo(ib.StateError, abi.QPAttr{}, 0)
		q.cq.expect(ib.StatusFlushed)
		q.moveTo(ib.StateReset, abi.QPAttr{}, 0)
		q.moveTo(ib.StateInit, abi.QPAttr{Port: 1}, ib.AttrAccess|ib.AttrPort|ib.AttrPKeyIndex)
	}
	n.works()
	rig.Check(t, unix.SetsockoptTimeval(c.events, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: int64(testhost.Patience.Seconds())}))
	for got := 0; got < events; got++ {
		var message [8]byte
		if _, err := unix.Read(c.events, message[:]); errors.Is(err, unix.EINTR) {
			got--
		} else if e := abi.ParseEvent(message[:]); err != nil || e.Handle != q.cq.handle {
			t.Fatalf("event %d is %+v, %v", got, e, err)
		}
	}
}

func TestFullQueuesStallNobody(t *testing.T) {
	const depth = 1024
	d := loopback(t)
	n, c := newNeighbour(t, d, d), d.raw(t, alice)
	data := ib.SGE{Key: c.region().Key, Length: regionSize}
	fill := func(q *rawQP, op ib.Op) {
		for range depth {
			q.write(abi.SendEntry{Op: op, RKey: data.Key}, data)
		}
		q.ring()
	}
	for _, op := range []ib.Op{ib.OpSend, ib.OpWrite, ib.OpRead} { // No receive is ever posted.
		q, _ := c.loop(ib.RC, depth)
		fill(q, op)
	}
	overflowing := c.qp(ib.UC, c.cq(1), depth)
	fill(overflowing.connect(c.gid, overflowing.QPN), ib.OpWrite)
	n.works()
	testhost.Eventually(t, "the CQ to overflow", func() bool { return overflowing.cq.State.Load() == 1 })
	n.works()
}

// Requests that are flushed make no frames, so frames alone do not bound a worker's pass.
func TestFlushingDeepQueuesIsSpreadOverManyPasses(t *testing.T) {
	const qps, slackKiB = 24, 64 << 10
	d := loopback(t)
	n, c := newNeighbour(t, d, d), d.raw(t, alice)
	cq := c.cq(1)
	var failed []*rawQP
	for range qps {
		q := c.qp(ib.RC, cq, abi.MaxQueueDepth)
		q.moveTo(ib.StateError, abi.QPAttr{}, 0)
		q.send.Tail.Store(abi.MaxQueueDepth)
		q.recv.Tail.Store(abi.MaxQueueDepth)
		failed = append(failed, q)
	}
	before := d.usage(t)
	ringAll(c)
	n.works()
	for _, q := range failed {
		testhost.Eventually(t, "the flush", func() bool { return q.send.Head.Load()+q.recv.Head.Load() == 2*abi.MaxQueueDepth })
	}
	if grown := d.usage(t).HeapKiB - before.HeapKiB; grown > slackKiB {
		t.Errorf("the daemon has grown by %d KiB, as if it had held all completions at once", grown)
	}
}

func ringAll(c *raw) {
	for i := range c.bells {
		b := &c.bells[i]
		for j := range b.Leaves {
			b.Leaves[j].Store(math.MaxUint64)
		}
		for j := range b.Middle {
			b.Middle[j].Store(math.MaxUint64)
		}
		b.Top.Store(math.MaxUint64)
		c.kick(i)
	}
}

func TestRingingEveryDoorbellStallsNobody(t *testing.T) {
	d := loopback(t)
	n := newNeighbour(t, d, d)
	var clients []*raw
	for range 256 {
		clients = append(clients, d.raw(t, alice))
	}
	n.worksDuring(func() {
		for _, c := range clients {
			ringAll(c)
		}
	})
}

func TestRandomBytesInRingsAndDoorbellsHarmOnlyTheirWriter(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	a := start(t, hostA, 4096, "--iface", netlab.Iface, "--workers", "2")
	b := start(t, hostB, 4096, "--iface", netlab.Iface, "--workers", "2")
	n := newNeighbour(t, a, b)
	n.works()
	before := a.usage(t)
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			n.a.T, n.b.T = t, t
			n.worksDuring(newScribbler(a.raw(t, alice), b.raw(t, alice), seed))
		})
	}
	a.awaitUsage(t, before)
}

// newScribbler connects QPs of two clients, and returns a step that posts sound requests and
// changes a few bytes of their queues and doorbells. Odd seeds spare the indices, so that the QPs
// live longer and more entries are read.
func newScribbler(here, there *raw, seed uint64) func() {
	const depth = 16
	random := rand.New(rand.NewPCG(seed, 0))
	keys := map[*raw]ib.Key{here: here.region().Key, there: there.region().Key}
	peerOf, memory := map[*rawQP]*rawQP{}, [][]byte{here.bellMemory, there.bellMemory}
	var qps []*rawQP
	for i := range 9 {
		typ := []ib.QPType{ib.RC, ib.UC, ib.UD}[i%3]
		p, q := here.qp(typ, here.cq(4*depth), depth), there.qp(typ, there.cq(4*depth), depth)
		peerOf[p], peerOf[q] = q, p
		qps = append(qps, p.connect(there.gid, q.QPN), q.connect(here.gid, p.QPN))
	}
	routes := map[*raw]abi.Handle{}
	for c, peer := range map[*raw]*raw{here: there, there: here} {
		routes[c] = call(c, abi.CreateAH, abi.AHRequest{PD: c.pd, Path: peer.path()}).Handle
	}
	for _, q := range qps {
		if seed%2 == 0 {
			memory = append(memory, q.memory, q.cq.memory)
		} else {
			memory = append(memory, q.memory[abi.RingHeaderSize:q.Send.End()], q.memory[q.Recv.Offset+abi.RingHeaderSize:])
		}
	}
	return func() {
		q := qps[random.IntN(len(qps))]
		peer, op := peerOf[q], ib.OpSend
		if q.typ == ib.RC {
			op = ib.Op(random.UintN(uint(ib.OpRead) + 1))
		}
		q.cq.Head.Store(q.cq.Tail.Load())
		if peer.recv.Tail.Load()-peer.recv.Head.Load() < depth {
			peer.receive(ib.SGE{Key: keys[peer.owner], Length: regionSize})
		}
		if q.send.Tail.Load()-q.send.Head.Load() < depth {
			request := abi.SendEntry{Op: op, RKey: keys[peer.owner], AH: routes[q.owner], Dest: uint32(peer.QPN), QKey: rig.QKey}
			q.write(request, ib.SGE{Key: keys[q.owner], Length: random.Uint32N(1024)})
		}
		q.ring()
		for range 4 {
			target := memory[random.IntN(len(memory))]
			target[random.IntN(len(target))] = byte(random.Uint32())
		}
	}
}
