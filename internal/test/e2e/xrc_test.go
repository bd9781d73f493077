package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
	"github.com/rxed/rxed/verbs"
)

var (
	asInitiator = rig.Options{QP: verbs.QPConfig{Type: verbs.XRCInitiator}}
	asTarget    = rig.Options{QP: verbs.QPConfig{Type: verbs.XRCTarget}}
)

func openDomain(t *testing.T, dev *verbs.Device, path string) *verbs.XRCD {
	t.Helper()
	file := rig.Must(os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600))(t)
	defer file.Close()
	return rig.Must(dev.OpenXRCD(file))(t)
}

// newSRQ returns an XRC SRQ with two receives, each for the whole of e's region.
func newSRQ(e *rig.End, domain *verbs.XRCD, cq *verbs.CQ) *verbs.SRQ {
	e.T.Helper()
	srq, all := rig.Must(e.PD.CreateSRQ(verbs.SRQConfig{XRCD: domain, CQ: cq}))(e.T), e.Range(0, len(e.MR.Bytes()))
	rig.Check(e.T, srq.PostRecv(verbs.RecvWR{ID: 1, SGEs: all}, verbs.RecvWR{ID: 2, SGEs: all}))
	return srq
}

func TestXRCDeliversToTwoOtherProcesses(t *testing.T) {
	const size = 5000
	type meeting struct {
		Domain string
		Target verbs.QPN
	}
	if isChild() {
		m, e := hearParent[meeting](t), rig.NewEnd(t, parentsDaemon().Open(t), asTarget)
		number := newSRQ(e, openDomain(t, e.Dev, m.Domain), e.CQ).Number()
		tellParent(t, offer{SRQ: number, Memory: e.MR.Remote()})
		e.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Length: size, QPN: m.Target, SrcQP: verbs.QPN(number)})
		e.ExpectBytes(0, testhost.Pattern(size, uint32(number)))
		hearParent[string](t)
		e.ExpectNone()
		return
	}
	a, b := twoNodes(t, netlab.Wire{}, "--workers", "2")
	path := filepath.Join(t.TempDir(), "domain")
	initiator, target := rig.NewEnd(t, a.Open(t), asInitiator), rig.NewEnd(t, b.Open(t), asTarget)
	target.QP = rig.Must(openDomain(t, target.Dev, path).CreateQP())(t)
	rig.Connect(initiator, target)

	receivers := map[child]offer{}
	for range 2 {
		c := startChild(t, b.Host, b.Socket)
		tellChild(t, c, meeting{path, target.QP.QPN()})
		receivers[c] = hearChild[offer](t, c)
	}
	for _, theirs := range receivers {
		initiator.Fill(0, size, uint32(theirs.SRQ))
		initiator.Do(verbs.SendWR{Op: verbs.OpSend, SGEs: initiator.Range(0, size), SRQ: theirs.SRQ})
	}
	// The second is still served when the first has gone.
	for c, theirs := range receivers {
		initiator.Do(verbs.SendWR{Op: verbs.OpRead, SGEs: initiator.Range(size, size), SRQ: theirs.SRQ, Remote: theirs.Memory})
		initiator.ExpectBytes(size, testhost.Pattern(size, uint32(theirs.SRQ)))
		tellChild(t, c, "exit")
		c.Success(t)
	}
	target.ExpectNone()
}

func TestXRCViolations(t *testing.T) {
	a, b := twoNodes(t, netlab.Wire{})
	counts := map[string]uint64{"xrc_domain_violation": 0, "xrc_invalid_srq": 0}
	for _, c := range []struct {
		name    string
		cause   verbs.Cause
		counter string
		srq     func(initiator, target *rig.End, domain *verbs.XRCD) verbs.SRQN
	}{
		{"another domain", ib.CauseXRCDomain, "xrc_domain_violation", func(_, e *rig.End, _ *verbs.XRCD) verbs.SRQN {
			return newSRQ(e, rig.Must(e.Dev.OpenXRCD(nil))(e.T), e.CQ).Number()
		}},
		{"never made", ib.CauseXRCNoSRQ, "xrc_invalid_srq", func(_, _ *rig.End, _ *verbs.XRCD) verbs.SRQN { return 0xabcdef }},
		{"closed after use", ib.CauseXRCNoSRQ, "xrc_invalid_srq", func(initiator, e *rig.End, domain *verbs.XRCD) verbs.SRQN {
			srq := newSRQ(e, domain, e.CQ)
			initiator.Do(verbs.SendWR{Op: verbs.OpSend, SRQ: srq.Number()})
			e.Done()
			rig.Check(e.T, srq.Close())
			return srq.Number()
		}},
		{"its CQ has overflowed", ib.CauseXRCSRQState, "xrc_invalid_srq", func(_, e *rig.End, domain *verbs.XRCD) verbs.SRQN {
			cq := rig.Must(e.Dev.CreateCQ(1))(e.T)
			flooder := e.Sibling(verbs.QPConfig{SendCQ: cq})
			rig.Check(e.T, flooder.QP.PostRecv(make([]verbs.RecvWR, 2)...))
			flooder.MoveTo(verbs.StateError)
			e.ExpectEvent(verbs.Event{Type: verbs.EventCQError, Cause: ib.CauseCQOverrun, CQ: cq})
			return newSRQ(e, domain, cq).Number()
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			initiator, target := rig.NewEnd(t, a.Open(t), asInitiator), rig.NewEnd(t, b.Open(t), asTarget)
			domain := rig.Must(target.Dev.OpenXRCD(nil))(t)
			target.QP = rig.Must(domain.CreateQP())(t)
			rig.Connect(initiator, target)

			request := verbs.SendWR{Op: verbs.OpSend, Inline: []byte("stray"), SRQ: c.srq(initiator, target, domain)}
			initiator.Fails(request, verbs.StatusRemoteInvalidRequest)
			target.ExpectEvent(verbs.Event{Type: verbs.EventQPAccessError, Cause: c.cause, QP: target.QP})
			initiator.ExpectState(verbs.StateError)
			target.ExpectState(verbs.StateError)
			target.ExpectNone()
			target.ExpectBytes(0, make([]byte, len(request.Inline)))
			counts[c.counter]++
			for name, want := range counts {
				b.AwaitCounter(t, name, want)
			}
		})
	}
}

// No requester of ours does this, so the test writes the packets.
func TestXRCSRQChangesInMidMessage(t *testing.T) {
	const mtu = 1024
	h, other := testhost.Pair(t, netlab.Wire{})
	n, f := startNode(t, h), newForger(t, other, h)
	target := rig.NewEnd(t, n.Open(t), asTarget)
	domain := rig.Must(target.Dev.OpenXRCD(nil))(t)
	target.QP = rig.Must(domain.CreateQP())(t)
	target.ConnectTo(verbs.Endpoint{GID: other.IPv4, QPN: 17, MTU: mtu})
	first, second := newSRQ(target, domain, target.CQ).Number(), newSRQ(target, domain, target.CQ).Number()

	for _, p := range []wire.Packet{{Opcode: wire.SendFirst, SRQ: first}, {Opcode: wire.SendLast, SRQ: second, PSN: 1}} {
		p.Opcode, p.DestQP, p.Payload = p.Opcode.On(wire.XRC), target.QP.QPN(), make([]byte, mtu)
		f.send(t, f.frame(other.IPv4, encode(p)))
	}
	target.ExpectEvent(verbs.Event{Type: verbs.EventQPAccessError, Cause: ib.CauseXRCSRQChanged, QP: target.QP})
	target.Expect(verbs.Completion{ID: 1, Op: verbs.CompletedRecv, Status: verbs.StatusFlushed, SrcQP: verbs.QPN(first)})
	target.ExpectState(verbs.StateError)
	n.AwaitCounter(t, "xrc_invalid_srq", 1)

	var answers [][]byte
	testhost.Eventually(t, "the NAK", func() bool { answers = f.drain(t); return len(answers) > 0 })
	var envelope wire.Envelope
	var nak wire.Packet
	rig.Check(t, envelope.Open(answers[0]))
	if !nak.Decode(envelope.Packet) || nak.Opcode != wire.Acknowledge.On(wire.XRC) || nak.Syndrome != wire.NAKInvalidRequest || nak.PSN != 1 {
		t.Errorf("the answer is %+v", nak)
	}
}
