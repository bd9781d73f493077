package isolation

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

const (
	ipv4Index  = 1 // In the GID table.
	regionSize = 64 << 10
)

// A raw is a client that speaks the ABI itself, and so can do what the library would refuse to.
type raw struct {
	*abi.Conn
	t   testing.TB
	gid abi.GID
	pd  abi.Handle

	events, status int
	kicks          []int
	bellMemory     []byte
	bells          []abi.Doorbell
}

func (d daemon) raw(t testing.TB, u user) *raw {
	t.Helper()
	c := &raw{Conn: rig.Must(d.dial(t, u))(t), t: t}
	c.gid = rig.Must(abi.QueryDevice.Do(c.Conn, abi.DeviceRequest{}))(t).GIDs[ipv4Index].GID
	_, fds := exchange(c, abi.Open, abi.DeviceRequest{})
	c.events, c.status, c.kicks = fds[0], fds[1], fds[3:]
	c.bellMemory = c.mapped(fds[2], len(c.kicks)*abi.DoorbellSize)
	c.bells = abi.ArrayAt[abi.Doorbell](c.bellMemory, len(c.kicks))
	c.pd = call(c, abi.AllocPD, abi.Empty{}).Handle
	return c
}

// call makes a call that must succeed.
func call[Request, Reply comparable](c *raw, f abi.Call[Request, Reply], r Request, fds ...int) Reply {
	c.t.Helper()
	return rig.Must(f.Do(c.Conn, r, fds...))(c.t)
}

// exchange is call for a reply with descriptors, which stay open until the test ends.
func exchange[Request, Reply comparable](c *raw, f abi.Call[Request, Reply], r Request) (Reply, []int) {
	c.t.Helper()
	reply, fds, err := f.Exchange(c.Conn, r)
	rig.Check(c.t, err)
	c.t.Cleanup(func() { abi.CloseAll(fds...) })
	return reply, fds
}

func (c *raw) mapped(fd, size int) []byte {
	c.t.Helper()
	mapping := rig.Must(abi.Map(fd, size))(c.t)
	c.t.Cleanup(func() { abi.Unmap(mapping) })
	return mapping
}

func (c *raw) path() abi.Path { return abi.Path{Dest: c.gid, SourceIndex: ipv4Index} }

func (c *raw) kick(worker int) { _, _ = unix.Write(c.kicks[worker], rig.Word(1)) }

// A region is allocated memory whose addresses start at 0.
type region struct {
	abi.KeyReply
	fd    int
	bytes []byte
}

func (c *raw) region() region {
	c.t.Helper()
	fd, bytes, err := abi.NewMemory("test", regionSize)
	rig.Check(c.t, err)
	c.t.Cleanup(func() { abi.CloseAll(fd); abi.Unmap(bytes) })
	return region{call(c, abi.RegisterMR, abi.MRRequest{PD: c.pd, Length: regionSize, Access: rig.AllAccess}, fd), fd, bytes}
}

// A rawCQ is a completion queue.
type rawCQ struct {
	abi.Ring
	t      testing.TB
	handle abi.Handle
	memory []byte
}

func (c *raw) cq(depth uint32) *rawCQ {
	c.t.Helper()
	reply, fds := exchange(c, abi.CreateCQ, abi.CQRequest{Depth: depth})
	memory := c.mapped(fds[0], reply.Ring.End())
	return &rawCQ{reply.Ring.In(memory), c.t, reply.Handle, memory}
}

// expect waits for the next completion, and compares its status.
func (cq *rawCQ) expect(want ib.Status) {
	cq.t.Helper()
	testhost.Eventually(cq.t, "a completion", func() bool { return cq.Tail.Load() != cq.Head.Load() })
	if got := *abi.At[abi.CQEntry](cq.Slot(cq.Head.Load())); got.Status != want {
		cq.t.Fatalf("got %+v, want %v", got, want)
	}
	cq.Head.Add(1)
}

// A rawQP is a queue pair.
type rawQP struct {
	abi.QPReply
	owner      *raw
	typ        ib.QPType
	cq         *rawCQ
	memory     []byte
	send, recv abi.Ring
}

// qp makes a QP in INIT.
func (c *raw) qp(typ ib.QPType, cq *rawCQ, depth uint32) *rawQP {
	c.t.Helper()
	reply, fds := exchange(c, abi.CreateQP, abi.QPRequest{
		Type: typ, PD: c.pd, SendCQ: cq.handle, RecvCQ: cq.handle, SendDepth: depth, RecvDepth: depth, SendSGE: 1, RecvSGE: 1, SignalAll: true,
	})
	q := &rawQP{QPReply: reply, owner: c, typ: typ, cq: cq, memory: c.mapped(fds[0], max(reply.Send.End(), reply.Recv.End()))}
	q.send = reply.Send.In(q.memory)
	if reply.Recv.Slots != 0 {
		q.recv = reply.Recv.In(q.memory)
	}
	mask := ib.AttrAccess
	if typ == ib.UD {
		mask = ib.AttrQKey
	}
	q.moveTo(ib.StateInit, abi.QPAttr{Port: 1, Access: ib.AccessRemote, QKey: rig.QKey}, mask|ib.AttrPort|ib.AttrPKeyIndex)
	return q
}

func (q *rawQP) moveTo(state ib.QPState, a abi.QPAttr, mask ib.AttrMask) {
	q.owner.t.Helper()
	a.State = state
	call(q.owner, abi.ModifyQP, abi.ModifyRequest{QP: q.Handle, Attr: a, Mask: mask | ib.AttrState})
}

// connect takes a QP to RTS. Both ends start at PSN 0.
func (q *rawQP) connect(gid abi.GID, peer ib.QPN) *rawQP {
	q.owner.t.Helper()
	a := abi.QPAttr{
		Path: abi.Path{Dest: gid, SourceIndex: ipv4Index}, MTU: 1024, DestQP: peer,
		Timeout: 18, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 1, MaxReads: 4, MaxPeerReads: 4,
	}
	toRTR, toRTS := ib.AttrMask(0), ib.AttrSendPSN
	if q.typ != ib.UD {
		toRTR = ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN
	}
	if q.typ == ib.RC {
		toRTR |= ib.AttrMaxPeerReads | ib.AttrMinRNRTimer
	}
	if q.typ == ib.RC || q.typ == ib.XRCInitiator {
		toRTS |= ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	}
	q.moveTo(ib.StateRTR, a, toRTR)
	q.moveTo(ib.StateRTS, a, toRTS)
	return q
}

// loop returns a QP that is connected to another of the same client, each with a CQ of its own.
func (c *raw) loop(typ ib.QPType, depth uint32) (q, peer *rawQP) {
	c.t.Helper()
	q, peer = c.qp(typ, c.cq(depth), depth), c.qp(typ, c.cq(depth), depth)
	return q.connect(c.gid, peer.QPN), peer.connect(c.gid, q.QPN)
}

// write adds a send request to the ring, without telling the device.
func (q *rawQP) write(e abi.SendEntry, data ib.SGE) {
	slot := q.send.Slot(q.send.Tail.Load())
	e.Count = 1
	*abi.At[abi.SendEntry](slot), *abi.At[ib.SGE](slot[abi.SendEntrySize:]) = e, data
	q.send.Tail.Add(1)
}

func (q *rawQP) ring() {
	q.owner.bells[q.Worker].Ring(q.Doorbell)
	q.owner.kick(int(q.Worker))
}

// do posts a request, and compares the status of its completion.
func (q *rawQP) do(e abi.SendEntry, data ib.SGE, want ib.Status) {
	q.owner.t.Helper()
	q.write(e, data)
	q.ring()
	q.cq.expect(want)
}

func (q *rawQP) receive(data ib.SGE) {
	slot := q.recv.Slot(q.recv.Tail.Load())
	*abi.At[abi.RecvEntry](slot), *abi.At[ib.SGE](slot[abi.RecvEntrySize:]) = abi.RecvEntry{Count: 1}, data
	q.recv.Tail.Add(1)
}

func isZero(b []byte) bool { return !slices.ContainsFunc(b, func(v byte) bool { return v != 0 }) }
