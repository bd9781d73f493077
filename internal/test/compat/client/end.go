package main

import (
	"context"
	"encoding/binary"

	"github.com/rxed/rxed/verbs"
)

// Each end's data is the pattern of its seed.
const listenerSeed, dialerSeed = 1, 2

const (
	long     = 8 << 20 // A READ or WRITE of many windows.
	slot     = 8 << 10 // The room in a receive.
	messages = 16
	receives = 2 * messages
)

// Offsets in the region that the peer may use.
const (
	dataAt    = 0
	writtenAt = dataAt + long
	wordAt    = writtenAt + long
	windowAt  = wordAt + 8
	sharedEnd = windowAt + slot
)

// Offsets in the region that only its own end uses.
const (
	slotsAt    = 0
	fetchedAt  = slotsAt + receives*slot
	privateEnd = fetchedAt + long
)

// An end does to its peer what the peer does to it, at the same time.
type end struct {
	ctx             context.Context
	dev             *verbs.Device
	pd              *verbs.PD
	sendCQ, recvCQ  *verbs.CQ
	srq             *verbs.SRQ
	qp              *verbs.QP
	shared, private *verbs.MR // One is allocated and the other registered.
	peerData        []byte
	received        int
}

func newEnd(ctx context.Context, dev *verbs.Device, seed, peerSeed byte) *end {
	e := &end{ctx: ctx, dev: dev, pd: must(dev.AllocPD()), peerData: pattern(long, peerSeed)}
	e.shared = must(e.pd.AllocMR(sharedEnd, verbs.AccessLocalWrite|verbs.AccessRemote|verbs.AccessBindWindow))
	e.private = must(e.pd.RegisterMR(make([]byte, privateEnd), verbs.AccessLocalWrite))
	copy(e.shared.Bytes()[dataAt:], pattern(long, seed))
	e.sendCQ, e.recvCQ = must(dev.CreateCQ(4)), must(dev.CreateCQ(receives))

	const firstDepth = 4
	e.srq = must(e.pd.CreateSRQ(verbs.SRQConfig{Depth: firstDepth}))
	for i := range receives {
		if i == firstDepth {
			check(e.srq.Resize(receives))
		}
		check(e.srq.PostRecv(verbs.RecvWR{ID: uint64(i), SGEs: []verbs.SGE{e.private.SGE(slotsAt+i*slot, slot)}}))
	}
	check(e.srq.Arm(receives - messages/2))
	e.qp = must(e.pd.CreateQP(verbs.QPConfig{SendCQ: e.sendCQ, RecvCQ: e.recvCQ, SRQ: e.srq, SignalAll: true}))
	return e
}

func (e *end) exercise(peer verbs.Remote) {
	e.sends()
	e.write(peer.Add(writtenAt))
	e.read(peer.Add(dataAt))
	e.atomics(peer.Add(wordAt))
	e.window(verbs.MWType1)
	e.window(verbs.MWType2)
}

// sends resizes both receive queues while they hold entries.
func (e *end) sends() {
	size := func(i int) int { return i * 513 }
	for i := range messages {
		e.do(verbs.SendWR{Op: verbs.OpSend, SGEs: e.data(i, size(i))}, verbs.CompletedSend)
	}
	event := must(e.dev.NextEvent(e.ctx))
	for event.Type == verbs.EventEstablished { // A message has overtaken the connection manager's last.
		event = must(e.dev.NextEvent(e.ctx))
	}
	expect("the event", event, verbs.Event{Type: verbs.EventSRQLimit, SRQ: e.srq})
	check(e.recvCQ.Resize(4 * receives))
	check(e.srq.Resize(4 * receives))
	for i := range messages {
		_, message := e.receive()
		expectBytes("a SEND", message, e.peerData[i:][:size(i)])
	}
}

func (e *end) write(to verbs.Remote) {
	const imm = 0x01020304
	e.do(verbs.SendWR{Op: verbs.OpWriteImm, SGEs: e.data(0, long), Remote: to, Imm: imm}, verbs.CompletedWrite)
	c, _ := e.receive()
	expect("the immediate data", c.Imm, imm)
	expectBytes("the WRITE", e.shared.Bytes()[writtenAt:][:c.Length], e.peerData)
}

func (e *end) read(from verbs.Remote) {
	for _, size := range []int{1, 1025, long} {
		e.do(verbs.SendWR{Op: verbs.OpRead, SGEs: []verbs.SGE{e.private.SGE(fetchedAt, size)}, Remote: from}, verbs.CompletedRead)
		expectBytes("a READ", e.private.Bytes()[fetchedAt:][:size], e.peerData[:size])
	}
}

func (e *end) atomics(word verbs.Remote) {
	const added, swapped = 1<<32 + 9, 1<<63 + 5
	step := func(r verbs.SendWR, done verbs.CompletionOp, found uint64) {
		r.SGEs, r.Remote = []verbs.SGE{e.private.SGE(fetchedAt, 8)}, word
		e.do(r, done)
		expect("the fetched word", binary.NativeEndian.Uint64(e.private.Bytes()[fetchedAt:]), found)
	}
	step(verbs.SendWR{Op: verbs.OpFetchAdd, Operand: added}, verbs.CompletedFetchAdd, 0)
	step(verbs.SendWR{Op: verbs.OpCompareSwap, Operand: 1}, verbs.CompletedCompareSwap, added)
	step(verbs.SendWR{Op: verbs.OpCompareSwap, Compare: added, Operand: swapped}, verbs.CompletedCompareSwap, added)
	step(verbs.SendWR{Op: verbs.OpFetchAdd}, verbs.CompletedFetchAdd, swapped)
}

// window binds a window, and writes through the peer's.
func (e *end) window(t verbs.MWType) {
	bind := verbs.Binding{Key: must(e.pd.AllocMW(t)).NextKey(), Range: e.shared.SGE(windowAt, slot), Access: verbs.AccessRemoteWrite}
	e.do(verbs.SendWR{Op: verbs.OpBindWindow, Bind: bind}, verbs.CompletedBindWindow)
	e.do(verbs.SendWR{Op: verbs.OpSend, Inline: encode(verbs.Remote{Addr: bind.Range.Addr, Key: bind.Key})}, verbs.CompletedSend)
	_, message := e.receive()
	e.do(verbs.SendWR{Op: verbs.OpWriteImm, SGEs: e.data(int(t), slot), Remote: decode(message)}, verbs.CompletedWrite)
	e.receive()
	expectBytes("the window", e.shared.Bytes()[windowAt:], e.peerData[t:][:slot])
}

func (e *end) data(offset, length int) []verbs.SGE {
	return []verbs.SGE{e.shared.SGE(dataAt+offset, length)}
}

func (e *end) do(r verbs.SendWR, done verbs.CompletionOp) {
	check(e.qp.PostSend(r))
	expect("the completed operation", e.next(e.sendCQ).Op, done)
}

// receive returns the next receive's completion, and its bytes if a SEND has used it.
func (e *end) receive() (c verbs.Completion, message []byte) {
	c = e.next(e.recvCQ)
	expect("the receive's ID", c.ID, uint64(e.received))
	if c.Op == verbs.CompletedRecv {
		message = e.private.Bytes()[slotsAt+e.received*slot:][:c.Length]
	}
	e.received++
	return c, message
}

func (e *end) next(cq *verbs.CQ) verbs.Completion {
	var done [1]verbs.Completion
	must(cq.Wait(e.ctx, done[:]))
	check(done[0].Err())
	expect("the completion's QP", done[0].QPN, e.qp.QPN())
	return done[0]
}
