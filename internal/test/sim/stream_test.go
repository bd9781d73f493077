package sim_test

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sort"
	"time"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A stream is the random requests of one direction of a connection, and a model of what must
// come of them.
type stream struct {
	*scenario
	from, to *sim.Endpoint
	attr     transport.Attr // Of from.
	inboxes  []*inbox       // Where its SENDs may go. On XRC the index is the SRQ number.

	jobs     []*job
	messages []*job // The jobs that use the wire.
	arrivals []*job // The jobs that take a receive and have not yet.
	checked  int    // Jobs seen to be complete.
	packets  int    // PSNs given to jobs.
	requests []span // The messages on the wire so far, in which a READ may be several.

	word    *sim.Region // The target of all its atomics,
	value   uint64      // and what they leave there.
	windows []ib.Key    // Bound and not yet invalidated.
}

// A span is the PSNs of a message on the wire, counted from the stream's first.
type span struct {
	first, end int
	answered   bool
}

// A job is a request with what it should do.
type job struct {
	transport.SendRequest
	completion transport.Completion
	first, end int // Its PSNs, counted from the stream's first.

	data   []byte // What it carries or fetches, unless it is huge.
	size   int
	local  buffer
	remote *sim.Region // The target of a WRITE.
	sink   *sim.Region // Where the data of a huge job goes.
}

func (j *job) answered() bool {
	return slices.Contains([]ib.Op{ib.OpRead, ib.OpCompareSwap, ib.OpFetchAdd, ib.OpAtomicWrite}, j.Op)
}

var completionOps = map[ib.Op]ib.CompletionOp{
	ib.OpSend: ib.CompletedSend, ib.OpSendImm: ib.CompletedSend, ib.OpSendInvalidate: ib.CompletedSend,
	ib.OpWrite: ib.CompletedWrite, ib.OpWriteImm: ib.CompletedWrite, ib.OpRead: ib.CompletedRead,
	ib.OpCompareSwap: ib.CompletedCompareSwap, ib.OpFetchAdd: ib.CompletedFetchAdd, ib.OpAtomicWrite: ib.CompletedAtomicWrite,
	ib.OpBindWindow: ib.CompletedBindWindow, ib.OpLocalInvalidate: ib.CompletedLocalInvalidate,
}

// start makes the stream's jobs, and posts them in bursts.
func (s *stream) start() {
	s.word = s.to.Memory.Register(make([]byte, 8))
	s.from.Sends.OnCompletion = s.completed
	var at time.Duration
	for i := range s.jobsEach {
		j := s.newJob(pick(s.Rand, s.ops...))
		if i == s.jobsEach-1 {
			j.Flags |= ib.SendSignaled
		}
		if s.oneIn(8) {
			at += s.upTo(300 * time.Microsecond)
		}
		s.After(at, func() { s.from.PostSend(j.SendRequest) })
	}
}

func (s *stream) newJob(op ib.Op) *job {
	switch {
	case op == ib.OpAtomicWrite && s.from.Type != ib.RC:
		op = ib.OpFetchAdd
	case op == ib.OpLocalInvalidate && len(s.windows) == 0:
		op = ib.OpBindWindow
	}
	j := &job{SendRequest: transport.SendRequest{
		ID: uint64(len(s.jobs)), Op: op, Imm: s.Rand.Uint32(), SRQ: ib.SRQN(s.Rand.IntN(len(s.inboxes))),
		Flags: pick(s.Rand, 0, ib.SendSignaled) | pick(s.Rand, 0, ib.SendSolicited) | pick(s.Rand, 0, 0, 0, 0, 0, ib.SendFence),
	}}
	s.jobs = append(s.jobs, j)
	switch op {
	case ib.OpBindWindow:
		bind := s.from.Memory.NewBind()
		j.RKey, j.Window = bind.RKey, bind.Window
		s.windows = append(s.windows, j.RKey)
	case ib.OpLocalInvalidate:
		j.RKey, s.windows = s.windows[0], s.windows[1:]
	case ib.OpCompareSwap, ib.OpFetchAdd, ib.OpAtomicWrite:
		s.planAtomic(j)
		s.planMessage(j)
	default:
		if !s.planHuge(j) {
			s.planTransfer(j)
			s.planMessage(j)
		}
	}
	j.completion = transport.Completion{ID: j.ID, Op: completionOps[op], QPN: s.from.QPN, Length: uint32(j.size)}
	return j
}

func (s *stream) planAtomic(j *job) {
	j.RemoteAddr, j.RKey = s.word.Addr, s.word.Key
	j.Operand, j.Compare = s.Rand.Uint64(), s.value+uint64(s.Rand.IntN(2))
	j.data = binary.NativeEndian.AppendUint64(nil, s.value)
	switch {
	case j.Op == ib.OpAtomicWrite:
		s.value, j.data = j.Operand, binary.NativeEndian.AppendUint64(nil, j.Operand)
	case j.Op == ib.OpFetchAdd:
		s.value += j.Operand
	case j.Compare == s.value:
		s.value = j.Operand
	}
}

func (s *stream) planTransfer(j *job) {
	mtu := int(s.attr.MTU)
	size := pick(s.Rand, 0, 1+s.Rand.IntN(64), mtu*(1+s.Rand.IntN(3))+s.Rand.IntN(3)-1, s.Rand.IntN(s.maxSize), s.maxSize)
	j.data = s.randomBytes(min(size, s.maxSize))
	switch j.Op {
	case ib.OpRead:
		r := s.to.Memory.Register(j.data)
		j.RemoteAddr, j.RKey = r.Addr, r.Key
	case ib.OpWrite, ib.OpWriteImm:
		j.remote = s.to.Memory.Register(make([]byte, len(j.data)))
		j.RemoteAddr, j.RKey = j.remote.Addr, j.remote.Key
	case ib.OpSendInvalidate:
		j.RKey = s.to.BindWindow()
	default:
	}
	if j.Op != ib.OpRead && j.Op != ib.OpWrite {
		s.arrivals = append(s.arrivals, j)
		s.inboxes[j.SRQ].provide()
	}
}

// planHuge may make a READ or WRITE huge, and reports whether it has. One end at least has to control
// congestion: the requester, or the responder of a READ.
func (s *stream) planHuge(j *job) bool {
	controlled := s.recovers[s.from.QPN] || j.Op == ib.OpRead && s.recovers[s.to.QPN]
	if s.hugeLeft == 0 || j.Op != ib.OpRead && j.Op != ib.OpWrite || !controlled || !s.oneIn(2) {
		return false
	}
	s.hugeLeft--
	local, remote, sink := patternRegions(s.from, s.to, j.Op, s.hugeSize)
	j.local, j.SGEs, j.RemoteAddr, j.RKey, j.sink = buffer{local}, []ib.SGE{local.SGE}, remote.Addr, remote.Key, sink
	s.assignPSNs(j, s.hugeSize)
	return true
}

func (s *stream) assignPSNs(j *job, size int) {
	j.size, j.first = size, s.packets
	s.packets += s.packetsFor(size)
	j.end, s.messages = s.packets, append(s.messages, j)
}

// planMessage gives a job its PSNs and its local buffer.
func (s *stream) planMessage(j *job) {
	s.assignPSNs(j, len(j.data))
	fetches := j.answered() && j.Op != ib.OpAtomicWrite
	if !fetches && len(j.data) < 600 && s.oneIn(2) {
		j.Flags, j.Inline = j.Flags|ib.SendInline, j.data
		return
	}
	j.local = s.newBuffer(s.from.Memory, len(j.data))
	j.SGEs = j.local.list()
	if !fetches {
		j.local.fill(j.data)
	}
}

// completed checks a send completion, and the unsignaled jobs that it vouches for.
func (s *stream) completed(c transport.Completion) {
	for s.checked < len(s.jobs) {
		j := s.jobs[s.checked]
		s.checked++
		if j.Flags&ib.SendSignaled != 0 && c != j.completion || c.Status != ib.StatusSuccess {
			s.failf("QP %d completed %+v, want %+v", s.from.QPN, c, j.completion)
		}
		s.checkEffect(j)
		if j.Flags&ib.SendSignaled != 0 {
			return
		}
	}
	s.failf("QP %d completed %+v after its last request", s.from.QPN, c)
}

// checkEffect checks a job that is complete. It then takes the buffers away, as a program may,
// so that using them again fails a QP.
func (s *stream) checkEffect(j *job) {
	if j.sink == nil && j.local != nil && !bytes.Equal(j.local.bytes(), j.data) {
		s.failf("QP %d: %v %d left the wrong bytes in its buffer", s.from.QPN, j.Op, j.ID)
	}
	if j.sink != nil && (j.sink.Stored != uint64(j.size) || j.sink.WrongStores > 0) {
		s.failf("QP %d: %v %d of %d bytes stored %d, with %d packets wrong", s.from.QPN, j.Op, j.ID, j.size, j.sink.Stored, j.sink.WrongStores)
	}
	if len(s.arrivals) > 0 && s.arrivals[0] == j {
		s.failf("QP %d: %v %d completed before it was received", s.from.QPN, j.Op, j.ID)
	}
	j.local.revoke(s.from.Memory)
	if j.remote != nil {
		s.checkWritten(j)
		s.to.Memory.Revoke(j.remote)
	}
}

func (s *stream) checkWritten(j *job) {
	if !bytes.Equal(j.remote.Bytes, j.data) || j.remote.Stored != uint64(len(j.data)) {
		s.failf("QP %d: %v %d of %d bytes stored %d, or the wrong ones", s.from.QPN, j.Op, j.ID, len(j.data), j.remote.Stored)
	}
}

// received checks a receive completion from the peer's inbox.
func (s *stream) received(in *inbox, c transport.Completion) {
	if len(s.arrivals) == 0 {
		s.failf("QP %d received %+v after the last message", s.to.QPN, c)
	}
	j := s.arrivals[0]
	s.arrivals = s.arrivals[1:]
	if want := s.arrivalOf(j, c.ID); c != want || in != s.inboxes[j.SRQ] {
		s.failf("QP %d received %+v, want %+v", s.to.QPN, c, want)
	}
	want := make([]byte, s.maxSize)
	if j.remote != nil {
		s.checkWritten(j)
	} else {
		copy(want, j.data)
	}
	if !bytes.Equal(in.take(c.ID), want) {
		s.failf("QP %d: %v %d left the wrong bytes in its receive", s.to.QPN, j.Op, j.ID)
	}
}

func (s *stream) arrivalOf(j *job, id uint64) transport.Completion {
	c := transport.Completion{ID: id, Op: ib.CompletedRecv, QPN: s.to.QPN, SrcQP: s.from.QPN, Length: uint32(len(j.data))}
	switch j.Op {
	case ib.OpSendImm:
		c.Flags, c.Imm = ib.WithImm, j.Imm
	case ib.OpWriteImm:
		c.Op, c.Flags, c.Imm = ib.CompletedRecvWriteImm, ib.WithImm, j.Imm
	case ib.OpSendInvalidate:
		c.Flags, c.Imm = ib.WithInvalidate, uint32(j.RKey)
	default:
	}
	if j.Flags&ib.SendSolicited != 0 {
		c.Flags |= ib.WithSolicited
	}
	if s.to.Type == ib.XRCTarget {
		c.SrcQP = ib.QPN(j.SRQ)
	}
	return c
}

// messagesBefore returns how many messages on the wire lie wholly before a PSN, which is also the
// index of the message that has it.
func (s *stream) messagesBefore(psn ib.PSN) int {
	n := psn.Sub(s.attr.SendPSN)
	return sort.Search(len(s.requests), func(i int) bool { return s.requests[i].end > n })
}

// sawRequest checks that a packet respects fences, and the bounds with which a READ was first sent.
func (s *stream) sawRequest(p *wire.Packet) {
	at, retired := p.PSN.Sub(s.attr.SendPSN), s.from.Sends.Retired()
	j := s.messages[sort.Search(len(s.messages), func(i int) bool { return s.messages[i].end > at })]
	if int(j.ID) < retired {
		s.failf("QP %d sent PSN %#x of request %d, which is complete", s.from.QPN, p.PSN, j.ID)
	}
	if j.Flags&ib.SendFence != 0 && slices.ContainsFunc(s.jobs[retired:j.ID], (*job).answered) {
		s.failf("QP %d sent the fenced %v %d with READs or atomics outstanding", s.from.QPN, j.Op, j.ID)
	}
	sent := span{j.first, j.end, j.answered()}
	if j.Op == ib.OpRead {
		sent.first, sent.end = at, at+s.packetsFor(int(p.Length))
	}
	i := s.messagesBefore(p.PSN)
	if i == len(s.requests) {
		s.requests = append(s.requests, sent)
		s.checkDepth(j)
	}
	// The start of a READ may be repeated alone only if the peer has executed all of it.
	executed := s.to.Snapshot().RecvPSN.Sub(p.PSN) > 0
	if first := s.requests[i]; sent.end > min(first.end, j.end) || sent != first && !executed {
		s.failf("QP %d asked for the PSNs %v, and at first for %v", s.from.QPN, sent, first)
	}
}

// checkDepth counts the READ and atomic requests that have not been answered in full, after the
// first sending of one that belongs to j.
func (s *stream) checkDepth(j *job) {
	if !j.answered() {
		return
	}
	oldest := s.messages[sort.Search(len(s.messages), func(i int) bool { return int(s.messages[i].ID) >= s.from.Sends.Retired() })]
	arrived := oldest.first
	if oldest.Op == ib.OpRead {
		arrived += oldest.local.stored() / int(s.attr.MTU)
	}
	due := 0
	for _, r := range s.requests[s.messagesBefore(s.attr.SendPSN.Add(arrived)):] {
		if r.answered {
			due++
		}
	}
	if due > int(s.attr.MaxReads) {
		s.failf("QP %d sent %v %d as one of %d READs and atomics outstanding", s.from.QPN, j.Op, j.ID, due)
	}
}

func (s *stream) packetsFor(size int) int { return max(1, (size+int(s.attr.MTU)-1)/int(s.attr.MTU)) }

// sawResponse checks the MSN (IBA C9-148), and that nothing is acknowledged before it is done.
func (s *stream) sawResponse(p *wire.Packet) {
	expected := s.to.Snapshot().RecvPSN
	want := s.messagesBefore(p.PSN) + 1
	switch {
	case p.Syndrome.IsACK() && p.PSN.Sub(expected) >= 0:
		s.failf("QP %d answered PSN %#x while it expects %#x", s.to.QPN, p.PSN, expected)
	case !p.Opcode.Is(wire.Last):
		return
	case p.Opcode.On(wire.RC) == wire.Acknowledge:
		want = s.messagesBefore(expected)
	}
	if int(p.MSN) != want {
		s.failf("QP %d sent %v %#x with MSN %d, want %d", s.to.QPN, p.Opcode, p.PSN, p.MSN, want)
	}
}

func (s *stream) done() bool { return s.checked == len(s.jobs) }

// checkEnd checks what is left when the network has gone quiet.
func (s *stream) checkEnd() {
	if got := binary.NativeEndian.Uint64(s.word.Bytes); got != s.value {
		s.failf("the atomics of QP %d left %#x, want %#x", s.from.QPN, got, s.value)
	}
	end := s.attr.SendPSN.Add(s.packets)
	if from, to := s.from.Snapshot(), s.to.Snapshot(); from.SendPSN != end || to.RecvPSN != end || int(to.MSN) != len(s.requests) {
		s.failf("after %d messages up to PSN %#x the ends are %+v and %+v", len(s.requests), end, from, to)
	}
	for _, e := range []*sim.Endpoint{s.from, s.to} {
		if e.Snapshot().State != ib.StateRTS || len(e.Events) > 0 || e.Deadline() != transport.Never || e.ACKDeadline() != transport.Never {
			s.failf("QP %d ends in %v with events %v and deadlines %d, %d", e.QPN, e.Snapshot().State, e.Events, e.Deadline(), e.ACKDeadline())
		}
	}
}
