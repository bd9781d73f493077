package cm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// In each round of rping the client advertises one buffer, which the server READs, and another,
// which the server WRITEs the same bytes to. The server answers each advertisement with a SEND.
const (
	advertSize = 16
	rounds     = 10
	pingSize   = 3000

	sourceOffset = 4096
	sinkOffset   = 8192
)

func TestAgainstSoftRoCE(t *testing.T) {
	testhost.NeedTool(t, "rping", "udaddy")
	sw := testhost.NewSwitch(t, netlab.Wire{})
	n := startDaemon(t, sw.AddHost(t), "--iface", netlab.Iface)
	g := sw.AddGuest(t, testhost.GuestOptions{})

	t.Run("rping dials over IPv4", func(t *testing.T) { serveRping(t, n, g, n.IPv4) })
	t.Run("rping dials over IPv6", func(t *testing.T) { serveRping(t, n, g, n.IPv6) })
	t.Run("rping listens on IPv4", func(t *testing.T) { dialRping(t, n, g, g.IPv4, 7001) })
	t.Run("rping listens on IPv6", func(t *testing.T) { dialRping(t, n, g, g.IPv6, 7002) })
	t.Run("Linux rejects", func(t *testing.T) {
		_, err := n.open(t).newQP(t, verbs.RC).Dial(patient(t), at(g.IPv4, 7003), verbs.ConnConfig{})
		if !isUnheard(err) {
			t.Fatalf("got %v, want a rejection for want of a listener", err)
		}
	})
	t.Run("Linux is rejected", func(t *testing.T) {
		startRping(t, g, "-c", n.IPv4, 7004).WaitFor(t, "RDMA_CM_EVENT_REJECTED, error 8")
		l := n.open(t).listen(t, verbs.RC, 7004)
		rping := startRping(t, g, "-c", n.IPv4, 7004)
		rig.Check(t, nextRequest(t, l).Reject([]byte("no")))
		rping.WaitFor(t, "RDMA_CM_EVENT_REJECTED, error 28")
	})
	t.Run("udaddy looks up", func(t *testing.T) { serveUdaddy(t, n, g) })
	t.Run("udaddy listens", func(t *testing.T) { lookUpUdaddy(t, n, g) })
}

func isUnheard(err error) bool {
	rejection, ok := errors.AsType[*verbs.RejectError](err)
	return ok && rejection.Reason == verbs.RejectNoListener
}

func startRping(t *testing.T, g *testhost.Guest, role string, ip netip.Addr, port uint16) *testhost.Process {
	return g.Start(t, "rping", role, "-V", "-v", "-a", ip.String(), "-p", fmt.Sprint(port), "-C", fmt.Sprint(rounds), "-S", fmt.Sprint(pingSize))
}

func serveRping(t *testing.T, n node, g *testhost.Guest, ip netip.Addr) {
	p := n.open(t)
	l, qp := p.listen(t, verbs.RC, 0), p.newQP(t, verbs.RC)
	rping := startRping(t, g, "-c", ip, l.Addr().Port())
	p.postReceive(t, qp, advertSize)
	conn := accept(t, l, qp)
	for range rounds {
		for _, op := range []verbs.Op{verbs.OpRead, verbs.OpWrite} {
			rig.Check(t, p.next(t).Err())
			advert := p.mr.Bytes()
			there := verbs.Remote{Addr: binary.BigEndian.Uint64(advert), Key: verbs.Key(binary.BigEndian.Uint32(advert[8:]))}
			equal(t, binary.BigEndian.Uint32(advert[12:]), pingSize)
			rig.Check(t, qp.PostSend(verbs.SendWR{Op: op, Flags: verbs.SendSignaled, SGEs: []verbs.SGE{p.mr.SGE(sourceOffset, pingSize)}, Remote: there}))
			rig.Check(t, p.next(t).Err())
			p.postReceive(t, qp, advertSize)
			rig.Check(t, qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: make([]byte, advertSize)}))
		}
	}
	equal(t, strings.Count(rping.Success(t), "ping data: rdma-ping-"), rounds) // Each has passed -V.
	awaitEnd(t, conn)
}

func dialRping(t *testing.T, n node, g *testhost.Guest, ip netip.Addr, port uint16) {
	p := n.open(t)
	qp, rping := p.newQP(t, verbs.RC), startRping(t, g, "-s", ip, port)
	var conn *verbs.Conn
	var err error
	testhost.Eventually(t, "rping listens", func() bool {
		conn, err = qp.Dial(patient(t), at(ip, port), verbs.ConnConfig{})
		return !isUnheard(err)
	})
	rig.Check(t, err)
	source, sink := p.mr.Bytes()[sourceOffset:][:pingSize], p.mr.Bytes()[sinkOffset:][:pingSize]
	for round := range rounds {
		copy(source, bytes.Repeat([]byte{'a' + byte(round)}, pingSize-1)) // The server sends back a C string.
		for _, offset := range []int{sourceOffset, sinkOffset} {
			here := p.mr.Remote().Add(offset)
			advert := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, here.Addr), uint32(here.Key))
			p.postReceive(t, qp, advertSize)
			rig.Check(t, qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: binary.BigEndian.AppendUint32(advert, pingSize)}))
			rig.Check(t, p.next(t).Err())
		}
		equal(t, string(sink), string(source))
	}
	rig.Check(t, conn.Disconnect(patient(t)))
	equal(t, strings.Count(rping.Success(t), "server ping data: "), rounds)
	equal(t, n.stats(t).Counters["cm_timeouts"], 0)
}

// udaddy's client sends a datagram with its QP's number as immediate data, and gets one back.
const (
	udaddySize = 100
	udaddyPort = 7174
)

func serveUdaddy(t *testing.T, n node, g *testhost.Guest) {
	p := n.open(t)
	l, qp := p.listen(t, verbs.UD, udaddyPort), p.newQP(t, verbs.UD)
	p.postReceive(t, qp, verbs.GRHSize+udaddySize)
	udaddy := g.Start(t, "udaddy", "-s", n.IPv4.String(), "-C", "1")
	rig.Check(t, nextRequest(t, l).Answer(qp, nil))
	done := p.next(t)
	rig.Check(t, done.Err())
	ah, err := p.pd.CreateAH(verbs.ReplyPath([verbs.GRHSize]byte(p.mr.Bytes())))
	rig.Check(t, err)
	rig.Check(t, qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("back"), To: verbs.Destination{AH: ah, QPN: done.SrcQP, QKey: verbs.DefaultQKey}}))
	udaddy.Success(t)
}

func lookUpUdaddy(t *testing.T, n node, g *testhost.Guest) {
	p := n.open(t)
	qp, udaddy := p.newQP(t, verbs.UD), g.Start(t, "udaddy", "-C", "1")
	var to verbs.Destination
	var err error
	testhost.Eventually(t, "udaddy listens", func() bool {
		to, _, err = p.pd.Lookup(patient(t), at(g.IPv4, udaddyPort), nil)
		return !isUnheard(err)
	})
	rig.Check(t, err)
	p.postReceive(t, qp, verbs.GRHSize+udaddySize)
	rig.Check(t, qp.PostSend(verbs.SendWR{Op: verbs.OpSendImm, Imm: uint32(qp.QPN()), Inline: []byte("there"), To: to}))
	equal(t, p.next(t).Length, verbs.GRHSize+udaddySize)
	udaddy.Success(t)
}
