package isolation

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

const workers = 3

// block has a worker wait for a page of a FUSE file, in an atomic operation on a page's first word,
// until release is called. It also returns the QP that serves that operation.
func (d daemon) block(t *testing.T, worker int) (stuck ib.QPN, release func()) {
	t.Helper()
	file, c := newHungFile(t), d.raw(t, alice)
	memory, addr, _ := file.mapElsewhere(t)
	call(c, abi.AttachMemory, abi.Empty{}, int(memory.Fd()))
	page := call(c, abi.RegisterMR, abi.MRRequest{PD: c.pd, Addr: addr, Length: 8, Access: rig.AllAccess})
	result := ib.SGE{Key: c.region().Key, Length: 8}
	q := c.loopOn(worker)
	q.write(abi.SendEntry{Op: ib.OpFetchAdd, RKey: page.Key, Operand: 1}, result)
	q.ring()
	testhost.Eventually(t, "the worker to ask for the page", file.asked.Load)
	return q.QPN, func() {
		t.Helper()
		if q.cq.Tail.Load() != 0 {
			t.Fatal("the worker did not wait for the page")
		}
		file.release()
		q.cq.expect(ib.StatusSuccess)
	}
}

// loopOn returns a QP that a worker runs, connected to itself.
func (c *raw) loopOn(worker int) *rawQP {
	q := c.qp(ib.RC, c.cq(2), 1)
	for int(q.Worker) != worker {
		q = c.qp(ib.RC, q.cq, 1)
	}
	return q.connect(c.gid, q.QPN)
}

// endOn returns an end whose QP a worker runs.
func endOn(t *testing.T, d daemon, worker int, o rig.Options) *rig.End {
	t.Helper()
	e := rig.NewEnd(t, d.Open(t), o)
	for link.ShardOf(e.QP.QPN(), workers) != worker {
		rig.Check(t, e.QP.Close())
		e = e.Sibling(o.QP)
	}
	return e
}

func TestABlockedWorkerStallsNoOther(t *testing.T) {
	for blocked := range 2 { // Worker 0 also takes what is for no one QP.
		t.Run(fmt.Sprint("worker ", blocked), func(t *testing.T) {
			hostA, hostB := testhost.Pair(t, netlab.Wire{})
			d := start(t, hostA, 4096, "--iface", netlab.Iface, "--workers", fmt.Sprint(workers))
			far := start(t, hostB, 4096, "--iface", netlab.Iface)
			registered := rig.Options{Registered: true}
			running := []neighbour{
				{endOn(t, d, 1-blocked, rig.Options{}), endOn(t, d, 2, registered)},
				{endOn(t, d, 2, registered), rig.NewEnd(t, far.Open(t), rig.Options{})},
			}
			waiting := neighbour{endOn(t, d, blocked, rig.Options{}), endOn(t, d, blocked, registered)}
			for _, n := range append(running, waiting) {
				rig.Connect(n.a, n.b)
			}

			stuck, release := d.block(t, blocked)
			waiting.a.Post(verbs.SendWR{Op: verbs.OpWrite})
			for _, n := range running {
				n.works()
			}
			comeAndGo(t, d)
			rows := d.QPs(t)
			row := rows[slices.IndexFunc(rows, func(q report.QP) bool { return q.QPN == stuck })]
			rig.Mentions(t, row.LastError, "does not answer")
			if d.Stats(t).Counters["sent_pkts"] == 0 {
				t.Error("the other workers' packets are not counted")
			}
			waiting.a.ExpectNone()

			release()
			waiting.a.Done()
			waiting.works()
		})
	}
}

func TestAMessageForAHungPageBlocksOnlyTheWorkerThatWritesIt(t *testing.T) {
	d := start(t, testhost.NewHost(t), 4096, "--loopback", "--workers", fmt.Sprint(workers))
	file, c := newHungFile(t), d.raw(t, alice)
	memory, hung, healthy := file.mapElsewhere(t)
	log, mapping, err := abi.NewMemory("test", abi.DeliveryMemorySize)
	rig.Check(t, err)
	t.Cleanup(func() { abi.CloseAll(log); abi.Unmap(mapping) })
	call(c, abi.AttachMemory, abi.Empty{}, int(memory.Fd()))
	call(c, abi.OpenDeliveries, abi.Empty{}, log)
	register := func(addr uint64) ib.Key {
		return call(c, abi.RegisterMR, abi.MRRequest{PD: c.pd, Addr: addr, Length: 8, Access: rig.AllAccess}).Key
	}
	data, write := ib.SGE{Key: c.region().Key, Length: 8}, abi.SendEntry{Op: ib.OpWrite, RKey: register(healthy)}
	blocked, other := c.loopOn(1), c.loopOn(2)

	blocked.receive(ib.SGE{Key: register(hung), Length: 8})
	blocked.do(abi.SendEntry{Op: ib.OpSend}, data, ib.StatusSuccess)
	blocked.cq.expect(ib.StatusSuccess)
	blocked.write(write, data) // The SEND, which has been left to the client so far, must be in place first.
	blocked.ring()
	testhost.Eventually(t, "the worker to ask for the page", file.asked.Load)
	other.do(write, data, ib.StatusSuccess)

	file.release()
	blocked.cq.expect(ib.StatusSuccess)
}

// comeAndGo has a new client make, use, change and destroy every kind of object.
func comeAndGo(t *testing.T, d daemon) {
	t.Helper()
	dev := rig.Must(verbs.Open(verbs.WithSocket(d.Socket)))(t)
	rig.Must(dev.Query())(t)
	for range workers { // One of the QP numbers would have been the blocked worker's.
		a, b := rig.Connected(t, dev, dev, rig.Options{Registered: true})
		rig.Everything(a, b, 5000)
		srq := rig.Must(a.PD.CreateSRQ(verbs.SRQConfig{Depth: 4}))(t)
		window := rig.Must(a.PD.AllocMW(verbs.MWType1))(t)
		datagrams := a.Sibling(verbs.QPConfig{Type: verbs.UD})
		datagrams.Destination(a.Endpoint().GID, datagrams.QP.QPN())
		rig.Check(t, datagrams.QP.AttachMulticast(netip.MustParseAddr("239.1.2.3")))
		rig.Check(t, a.CQ.Resize(4096))
		rig.Check(t, srq.Resize(64))
		rig.Check(t, b.MR.Reregister(b.PD, rig.AllAccess))
		rig.Atomics(a, b)
		a.MoveTo(verbs.StateError)
		a.ExpectState(verbs.StateError)
		for _, object := range []interface{ Close() error }{window, srq, a.QP, a.MR} {
			rig.Check(t, object.Close())
		}
	}
	file := rig.Must(os.Open(t.TempDir()))(t)
	defer file.Close()
	rig.Must(rig.Must(dev.OpenXRCD(file))(t).CreateQP())(t)
	rig.Check(t, dev.Close())
}

func TestAFullInboxBlocksOnlyThoseWhoSendToIt(t *testing.T) {
	const flood, size = 500, 4096 // Several times what an inbox holds.
	d := start(t, testhost.NewHost(t), 4096, "--loopback", "--workers", fmt.Sprint(workers))
	ud := rig.Options{QP: verbs.QPConfig{Type: verbs.UD, SendDepth: flood}}
	flooder, sink, sender := endOn(t, d, 0, ud), endOn(t, d, 1, ud), endOn(t, d, 0, ud)
	receivers := []*rig.End{endOn(t, d, 0, ud), endOn(t, d, 2, ud)}
	writer, target := endOn(t, d, 0, rig.Options{Size: 1 << 20}), endOn(t, d, 1, rig.Options{Size: 1 << 20})
	rig.Connect(writer, target)
	local := writer.Endpoint().GID

	_, release := d.block(t, 1)
	toSink := flooder.Destination(local, sink.QP.QPN())
	for range flood {
		flooder.Post(verbs.SendWR{Op: verbs.OpSend, SGEs: flooder.Range(0, size), To: toSink})
	}
	writer.Post(verbs.SendWR{Op: verbs.OpWrite, SGEs: writer.Range(0, 1<<20), Remote: target.MR.Remote()})
	testhost.Eventually(t, "the inbox to fill", func() bool { return d.Stats(t).Counters["sent_bytes"] > 240<<10 })

	for _, r := range receivers {
		r.Recv(1, 0, verbs.GRHSize+size)
		want := sender.Fill(0, size, uint32(r.QP.QPN()))
		sender.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: sender.Range(0, size), To: sender.Destination(local, r.QP.QPN())})
		r.Done()
		r.ExpectBytes(verbs.GRHSize, want)
	}
	connectAndPart(t, endOn(t, d, 0, rig.Options{}), endOn(t, d, 2, rig.Options{}), netip.AddrPortFrom(local, 7471).String())
	sent := rig.Must(flooder.CQ.Poll(make([]verbs.Completion, flood)))(t)
	if sent == flood {
		t.Fatal("the flood has not waited for room")
	}

	release()
	for range flood - sent {
		flooder.Done()
	}
	writer.Done()
}

// connectAndPart takes two ends through the connection manager.
func connectAndPart(t *testing.T, a, b *rig.End, address string) {
	t.Helper()
	listener := rig.Must(b.Dev.Listen(verbs.RC, address))(t)
	ctx, accepted := rig.Context(t), make(chan error, 1)
	go func() {
		request, err := listener.Next(ctx)
		if err == nil {
			_, err = request.Accept(ctx, b.QP, verbs.ConnConfig{})
		}
		accepted <- err
	}()
	conn := rig.Must(a.QP.Dial(ctx, address, verbs.ConnConfig{}))(t)
	rig.Check(t, <-accepted)
	rig.Messages(a, b, 20000)
	rig.Check(t, conn.Disconnect(ctx))
}
