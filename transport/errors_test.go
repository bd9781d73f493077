package transport_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/fakenic"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// An outcome is how the two ends of a connection report an error.
type outcome struct {
	nak    wire.Syndrome
	status ib.Status // Of the request. Unless it is success, the requester fails.
	cause  ib.Cause

	peerCause ib.Cause     // Unless it is none, the responder fails, and reports that
	receive   ib.Status    // on the receive in use,
	event     ib.EventType // or else by this event.
}

func invalid(cause ib.Cause) outcome {
	return outcome{
		nak: wire.NAKInvalidRequest, status: ib.StatusRemoteInvalidRequest, cause: ib.CausePeerRefusedRequest,
		peerCause: cause, event: ib.EventQPRequestError,
	}
}

func violation(cause ib.Cause) outcome {
	o := invalid(cause)
	o.event = ib.EventQPAccessError
	return o
}

func local(status ib.Status, cause ib.Cause) outcome { return outcome{status: status, cause: cause} }

func (o outcome) onReceive(status ib.Status) outcome { o.receive = status; return o }

var (
	denied = outcome{
		nak: wire.NAKRemoteAccess, status: ib.StatusRemoteAccess, cause: ib.CausePeerRefusedAccess,
		peerCause: ib.CauseRemoteKey, event: ib.EventQPAccessError,
	}
	badReceive = outcome{
		nak: wire.NAKRemoteOperation, status: ib.StatusRemoteOperation, cause: ib.CausePeerFailed,
		peerCause: ib.CauseLocalKey, receive: ib.StatusLocalProtection,
	}
	badLocalKey = local(ib.StatusLocalProtection, ib.CauseLocalKey)
	badResponse = local(ib.StatusBadResponse, ib.CauseBadResponse)
	badElement  = ib.SGE{Addr: base, Length: 8, Key: badKey}
)

type errorCase struct {
	name string
	work work
	want outcome

	requester, responder option
	prepare              func(a, b *script)
	receives             []transport.ReceiveRequest // The default is two good ones.
	request, response    func(*packet)              // These tamper with what is on the wire.
	partial              bool                       // Some bytes may arrive before the error shows.
	counter              string                     // The responder's counter of the error.
}

func rights(a ib.Access) func(_, b *script) { return func(_, b *script) { b.region.Access = a } }

func opcode(from, to wire.Opcode) func(*packet) {
	return func(p *packet) {
		if p.Opcode.On(wire.RC) == from {
			p.Opcode = to.On(p.Opcode.Service())
		}
	}
}

func twoReceives(first transport.ReceiveRequest) []transport.ReceiveRequest {
	return []transport.ReceiveRequest{first, receive(2)}
}

var errorCases = []errorCase{
	{name: "no answer", work: wr(1, ib.OpWrite, 8), request: func(p *packet) { p.PKey = 1 }, counter: "drop_pkey",
		want: local(ib.StatusRetryExceeded, ib.CauseNoAnswer)},
	{name: "gap that is never filled", work: wr(1, ib.OpWrite, 8),
		request: func(p *packet) { p.PSN += 100 },
		want:    outcome{nak: wire.NAKSequence, status: ib.StatusRetryExceeded, cause: ib.CauseNoAnswer}},
	{name: "no receive", work: wr(1, ib.OpSend, 8), requester: rnrRetries(2), receives: []transport.ReceiveRequest{},
		want: outcome{nak: rnrNAK, status: ib.StatusRNRRetryExceeded, cause: ib.CausePeerNotReady}},

	{name: "unknown opcode", work: wr(1, ib.OpSend, 8), request: opcode(wire.SendOnly, 0x15),
		want: invalid(ib.CauseOpcodeSequence), counter: "resp_invalid_request"},
	{name: "LAST without FIRST", work: wr(1, ib.OpSend, 8), request: opcode(wire.SendOnly, wire.SendLast),
		want: invalid(ib.CauseOpcodeSequence)},
	{name: "ONLY after FIRST", work: wr(1, ib.OpSend, mtu+1), request: opcode(wire.SendLast, wire.SendOnly), partial: true,
		want: invalid(ib.CauseOpcodeSequence).onReceive(ib.StatusRemoteInvalidRequest)},
	{name: "SEND ends a WRITE", work: wr(1, ib.OpWrite, mtu+1), request: opcode(wire.WriteLast, wire.SendLast), partial: true,
		want: invalid(ib.CauseOpcodeSequence)},
	{name: "WRITE disabled", work: wr(1, ib.OpWrite, 8), responder: access(ib.AccessRemote &^ ib.AccessRemoteWrite),
		want: invalid(ib.CauseOperationDisabled)},
	{name: "READ disabled", work: wr(1, ib.OpRead, 8), responder: access(ib.AccessRemote &^ ib.AccessRemoteRead),
		want: invalid(ib.CauseOperationDisabled)},
	{name: "atomics disabled", work: wr(1, ib.OpFetchAdd, 8), responder: access(ib.AccessRemote &^ ib.AccessRemoteAtomic),
		want: invalid(ib.CauseOperationDisabled)},
	{name: "too many READs", work: wr(1, ib.OpRead, 8), responder: readDepth(0), want: invalid(ib.CauseTooManyReads)},
	{name: "misaligned atomic, whatever its key", work: wr(1, ib.OpCompareSwap, 8).remote(4).key(badKey),
		want: invalid(ib.CauseMisalignedAtomic)},
	{name: "FIRST below the MTU", work: wr(1, ib.OpWrite, 4*mtu), responder: pathMTU(512), want: invalid(ib.CausePacketLength)},
	{name: "ONLY above the MTU", work: wr(1, ib.OpSend, mtu+1), requester: pathMTU(512),
		want: invalid(ib.CausePacketLength).onReceive(ib.StatusRemoteInvalidRequest)},
	{name: "empty LAST", work: wr(1, ib.OpSend, mtu+1), partial: true,
		request: func(p *packet) { p.Payload = p.Payload[:len(p.Payload)&^1] },
		want:    invalid(ib.CausePacketLength).onReceive(ib.StatusRemoteInvalidRequest)},
	{name: "WRITE longer than stated", work: wr(1, ib.OpWrite, 8), request: func(p *packet) { p.Length-- },
		want: invalid(ib.CausePacketLength)},
	{name: "WRITE shorter than stated", work: wr(1, ib.OpWrite, mtu+1), request: func(p *packet) { p.Length++ }, partial: true,
		want: invalid(ib.CausePacketLength)},
	{name: "READ above 2 GiB", work: wr(1, ib.OpRead, 8), request: func(p *packet) { p.Length = 1<<31 + 1 },
		want: invalid(ib.CausePacketLength)},

	{name: "SEND larger than the receive", work: wr(1, ib.OpSend, 9), receives: twoReceives(receiveInto(1, span(0, 8))),
		want: invalid(ib.CauseReceiveTooSmall).onReceive(ib.StatusLocalLength)},

	{name: "WRITE with a bad key", work: wr(1, ib.OpWrite, 8).key(badKey), want: denied, counter: "resp_remote_access_errors"},
	{name: "WRITE without the right or AckReq", work: wr(1, ib.OpWrite, 8), prepare: rights(fakenic.AllAccess &^ ib.AccessRemoteWrite),
		request: func(p *packet) { p.AckReq = false }, want: denied},
	{name: "WRITE whose last byte is out of range", work: wr(1, ib.OpWrite, 2*mtu).remote(memSize - 2*mtu + 1), want: denied},
	{name: "WRITE around the end of all addresses", work: wr(1, ib.OpWrite, 8).remote(-base - 4), want: denied},
	{name: "READ out of range", work: wr(1, ib.OpRead, 2*mtu).remote(memSize - mtu), want: denied},
	{name: "READ without the right", work: wr(1, ib.OpRead, 8), prepare: rights(fakenic.AllAccess &^ ib.AccessRemoteRead), want: denied},
	{name: "atomic without the right", work: wr(1, ib.OpFetchAdd, 8), prepare: rights(fakenic.AllAccess &^ ib.AccessRemoteAtomic), want: denied},
	{name: "WRITE with immediate and a bad key", work: wr(1, ib.OpWriteImm, 8).key(badKey), want: denied.onReceive(ib.StatusLocalAccess)},

	{name: "receive with a bad key", work: wr(1, ib.OpSend, 8), receives: twoReceives(receiveInto(1, span(0, 8), badElement)), want: badReceive},
	{name: "receive without the right", work: wr(1, ib.OpSend, 8), prepare: rights(ib.AccessRemote), want: badReceive},
	{name: "malformed receive", work: wr(1, ib.OpSend, 8), receives: twoReceives(transport.ReceiveRequest{ID: 1, Malformed: true}), want: badReceive},

	{name: "bad key to invalidate", work: wr(1, ib.OpSendInvalidate, 8), partial: true,
		want: outcome{peerCause: ib.CauseInvalidate, receive: ib.StatusRemoteInvalidRequest}},

	{name: "bad local key late in the list", work: wr(1, ib.OpWrite, 0).local(span(0, 2*mtu), badElement), want: badLocalKey},
	{name: "local range", work: wr(1, ib.OpSend, memSize+1), want: badLocalKey},
	{name: "READ into a bad key", work: wr(1, ib.OpRead, 0).local(badElement), want: badLocalKey},
	{name: "atomic into a bad key", work: wr(1, ib.OpFetchAdd, 0).local(badElement), want: badLocalKey},
	{name: "READ with both keys bad", work: wr(1, ib.OpRead, 0).local(badElement).key(badKey), want: denied},

	{name: "unknown operation", work: wr(1, 200, 8), want: local(ib.StatusLocalQPOperation, ib.CauseUnsupportedOp)},
	{name: "inline READ", work: wr(1, ib.OpRead, 0).inline("x"), want: local(ib.StatusLocalQPOperation, ib.CauseMalformedRequest)},
	{name: "READ without depth", work: wr(1, ib.OpRead, 8), requester: readDepth(0), want: local(ib.StatusLocalQPOperation, ib.CauseNoReadDepth)},

	{name: "atomic of 4 bytes", work: wr(1, ib.OpFetchAdd, 4), want: local(ib.StatusLocalLength, ib.CauseAtomicSize)},
	{name: "message above 2 GiB", work: wr(1, ib.OpWrite, 0).local(ib.SGE{Length: 1 << 31}, ib.SGE{Length: 1 << 31}),
		want: local(ib.StatusLocalLength, ib.CauseMessageTooLong)},

	{name: "READ answered as an atomic", work: wr(1, ib.OpRead, 8), response: opcode(wire.ReadResponseOnly, wire.AtomicAcknowledge), want: badResponse},
	{name: "atomic answered as a READ", work: wr(1, ib.OpFetchAdd, 8), response: opcode(wire.AtomicAcknowledge, wire.ReadResponseOnly), want: badResponse},
	{name: "READ answered without FIRST", work: wr(1, ib.OpRead, 2*mtu), response: opcode(wire.ReadResponseFirst, wire.ReadResponseMiddle), want: badResponse},
	{name: "READ answered with too much", work: wr(1, ib.OpRead, 8), response: func(p *packet) { p.Payload = append(p.Payload, 0) }, want: badResponse},

	{name: "bind out of range", work: bind(1, 0x7701, memSize+1), want: local(ib.StatusWindowBind, ib.CauseBind)},
	{name: "invalidate a region", work: wr(1, ib.OpLocalInvalidate, 0), want: local(ib.StatusWindowBind, ib.CauseInvalidate)},
}

// SRQ numbers. The XRC target's queue of receives is SRQ 0.
const (
	otherSRQ ib.SRQN = iota + 1
	foreignSRQ
	brokenSRQ
	missingSRQ
)

var xrcErrorCases = []errorCase{
	{name: "SRQ of another domain", work: wr(1, ib.OpSend, 8).srq(foreignSRQ), want: violation(ib.CauseXRCDomain), counter: "xrc_domain_violation"},
	{name: "READ through another domain", work: wr(1, ib.OpRead, 8).srq(foreignSRQ), want: violation(ib.CauseXRCDomain), counter: "xrc_domain_violation"},
	{name: "missing SRQ", work: wr(1, ib.OpWrite, 8).srq(missingSRQ), want: violation(ib.CauseXRCNoSRQ), counter: "xrc_invalid_srq"},
	{name: "failed SRQ", work: wr(1, ib.OpSend, 8).srq(brokenSRQ), want: violation(ib.CauseXRCSRQState), counter: "xrc_invalid_srq"},
	{name: "SRQ changes in mid-message", work: wr(1, ib.OpWrite, mtu+1), partial: true, request: func(p *packet) { p.SRQ = ib.SRQN(p.PSN) },
		want: violation(ib.CauseXRCSRQChanged), counter: "xrc_invalid_srq"},
	{name: "violation reported as invalid RD request", work: wr(1, ib.OpSend, 8).srq(missingSRQ),
		response: func(p *packet) { p.Syndrome = wire.NAKInvalidRD }, want: violation(ib.CauseXRCNoSRQ)},
	{name: "ATOMIC WRITE", work: wr(1, ib.OpAtomicWrite, 8), want: local(ib.StatusLocalQPOperation, ib.CauseUnsupportedOp)},
}

func TestErrorsAtBothEnds(t *testing.T) {
	for _, c := range errorCases {
		t.Run("RC/"+c.name, func(t *testing.T) { c.run(t, ib.RC, ib.RC) })
	}
	for _, c := range slices.Concat(errorCases, xrcErrorCases) {
		t.Run("XRC/"+c.name, func(t *testing.T) { c.run(t, ib.XRCInitiator, ib.XRCTarget) })
	}
}

func (c *errorCase) run(t *testing.T, requester, responder ib.QPType) {
	var b *script
	domain := config(func(cfg *transport.Config) {
		cfg.FindSRQ = func(n ib.SRQN) (transport.ReceiveQueue, transport.Memory, ib.Cause) {
			causes := map[ib.SRQN]ib.Cause{foreignSRQ: ib.CauseXRCDomain, brokenSRQ: ib.CauseXRCSRQState, missingSRQ: ib.CauseXRCNoSRQ}
			return &b.Receives, b.Memory, causes[n]
		}
	})
	a := newScript(t, qpType(requester), retries(1), c.requester)
	b = newScript(t, qpType(responder), domain, c.responder)
	if c.prepare != nil {
		c.prepare(a, b)
	}
	if c.receives == nil {
		b.PostReceive(twoReceives(receive(1))...)
	}
	b.PostReceive(c.receives...)
	a.Post(c.work)

	var nak wire.Syndrome
	for range 5 {
		relay(a, b, c.request)
		nak = cmp.Or(relay(b, a, c.response), nak)
		a.Wait(timeout)
	}
	if nak != c.want.nak {
		t.Errorf("the NAK is %#x, want %#x", nak, c.want.nak)
	}
	if !c.partial && a.region.Stored+b.region.Stored > 0 {
		t.Errorf("%d bytes reached the requester and %d the responder", a.region.Stored, b.region.Stored)
	}
	if c.counter != "" && b.Counters()[c.counter] == 0 {
		t.Errorf("%s is 0", c.counter)
	}
	c.checkRequester(a)
	c.checkResponder(b)
}

// relay passes on what one QP has to send, and returns the last NAK among it.
func relay(from, to *script, tamper func(*packet)) (nak wire.Syndrome) {
	from.ReleaseACK()
	for _, b := range from.Drain() {
		p := packet{raw: true}
		p.Decode(b)
		if !p.Syndrome.IsACK() {
			nak = p.Syndrome
		}
		if tamper != nil {
			tamper(&p)
		}
		to.Inject(p)
	}
	return nak
}

func (c *errorCase) checkRequester(a *script) {
	a.t.Helper()
	var op ib.CompletionOp
	for _, o := range everyOperation {
		if o.work.Op == c.work.Op {
			op = o.opcode
		}
	}
	a.ExpectEvents()
	if c.want.status == ib.StatusSuccess {
		a.ExpectSends(done(1, op, 8))
		a.ExpectState(ib.StateRTS)
		return
	}
	a.ExpectSends(failed(1, op, c.want.status, c.want.cause))
	a.ExpectState(ib.StateError)
	a.ExpectQuiet(time.Hour)
}

func (c *errorCase) checkResponder(b *script) {
	b.t.Helper()
	cause := c.want.peerCause
	if cause == ib.CauseNone {
		b.ExpectState(ib.StateRTS)
		b.ExpectEvents()
		b.ExpectReceives()
		return
	}
	b.ExpectState(ib.StateError)
	want := []completion{flushed(1, ib.CompletedRecv, cause), flushed(2, ib.CompletedRecv, cause)}
	reported := 0
	if c.want.receive == ib.StatusSuccess {
		b.ExpectEvents(event(c.want.event, cause))
	} else {
		b.ExpectEvents()
		want[0].Status, reported = c.want.receive, 1
		if c.work.Op == ib.OpWriteImm {
			want[0].Op = ib.CompletedRecvWriteImm
		}
	}
	if b.Type == ib.XRCTarget { // An SRQ is not flushed.
		want = want[:reported]
	}
	b.ExpectReceives(want...)
}

func TestFatalNAKCompletesEarlierRequestsAndFlushesLater(t *testing.T) {
	const cause = ib.CausePeerRefusedAccess
	a, b := newScript(t), newScript(t)
	a.Post(wr(1, ib.OpRead, 2*mtu), wr(2, ib.OpWrite, 1), wr(3, ib.OpWrite, 1).key(badKey), wr(4, ib.OpFetchAdd, 8))
	exchange(a, b)
	a.ExpectSends(done(1, ib.CompletedRead, 2*mtu), done(2, ib.CompletedWrite, 1),
		failed(3, ib.CompletedWrite, ib.StatusRemoteAccess, cause), flushed(4, ib.CompletedFetchAdd, cause))
}

func TestLocalKeyRevokedInMidMessage(t *testing.T) {
	s := newScript(t)
	s.Store(0, aaa)
	s.Post(send(1, "a"), wr(2, ib.OpSend, 2*mtu))
	s.ExpectNext(sendOnly(0, "a"))
	s.ExpectNext(sendFirst(1, aaa))
	s.Memory.Revoke(key)
	s.Expect()
	s.Inject(ack(0))
	s.ExpectSends(sent(1, 1), failed(2, ib.CompletedSend, ib.StatusLocalProtection, ib.CauseLocalKey))
}

func TestDataInAnswerToSendIsBadResponse(t *testing.T) {
	s := newScript(t)
	s.Post(wr(1, ib.OpSend, 1))
	s.Drain()
	s.Inject(readOnly(0, "x"))
	s.ExpectSends(failed(1, ib.CompletedSend, ib.StatusBadResponse, ib.CauseBadResponse))
	s.ExpectMemory(0, "\x00")
}
