package cm

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(victimVariable); address != "" {
		beVictim(address)
	}
	testhost.Main(m)
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testhost.Patience)
	t.Cleanup(cancel)
	return ctx
}

func at(ip netip.Addr, port uint16) string { return netip.AddrPortFrom(ip, port).String() }

// A node is a host with a daemon.
type node struct {
	testhost.Host
	socket string
	daemon *testhost.Process
}

func socketPath(t testing.TB) string {
	dir, err := os.MkdirTemp("", "cm")
	rig.Check(t, err)
	t.Cleanup(func() { rig.Check(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "rxed.sock")
}

func startDaemon(t testing.TB, h testhost.Host, args ...string) node {
	n := node{Host: h, socket: socketPath(t)}
	n.daemon = h.Start(t, testhost.Build(t, "cmd/rxed"), append(args, "--socket", n.socket)...)
	testhost.Eventually(t, "rxed answers", func() bool {
		_, err := verbs.Devices(verbs.WithSocket(n.socket))
		return err == nil
	})
	return n
}

func twoNodes(t testing.TB) (a, b node) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	return startDaemon(t, hostA, "--iface", netlab.Iface), startDaemon(t, hostB, "--iface", netlab.Iface, "--workers", "2")
}

func (n node) stats(t testing.TB) report.Stats {
	conn, _, err := dial.Connect(dial.Options{Socket: n.socket})
	rig.Check(t, err)
	defer conn.Close()
	all, err := report.AllStats(conn)
	rig.Check(t, err)
	return all[0]
}

// A program is a client of a node.
type program struct {
	*verbs.Device
	pd *verbs.PD
	cq *verbs.CQ
	mr *verbs.MR
}

func (n node) open(t testing.TB) program { return newProgram(t, rig.Daemon{Socket: n.socket}.Open(t)) }

func newProgram(t testing.TB, dev *verbs.Device) program {
	var err error
	p := program{Device: dev}
	p.pd, err = p.AllocPD()
	rig.Check(t, err)
	p.cq, err = p.CreateCQ(64)
	rig.Check(t, err)
	p.mr, err = p.pd.AllocMR(64<<10, verbs.AccessLocalWrite|verbs.AccessRemote)
	rig.Check(t, err)
	return p
}

func (p program) newQP(t testing.TB, typ verbs.QPType) *verbs.QP {
	qp, err := p.pd.CreateQP(verbs.QPConfig{Type: typ, SendCQ: p.cq, QKey: abi.CMQKey})
	rig.Check(t, err)
	return qp
}

func (p program) listen(t testing.TB, typ verbs.QPType, port uint16) *verbs.Listener {
	l, err := p.Listen(typ, at(netip.IPv6Unspecified(), port))
	rig.Check(t, err)
	return l
}

func (p program) postReceive(t testing.TB, qp *verbs.QP, size int) {
	rig.Check(t, qp.PostRecv(verbs.RecvWR{SGEs: []verbs.SGE{p.mr.SGE(0, size)}}))
}

func (p program) next(t testing.TB) *verbs.Completion {
	t.Helper()
	var done [1]verbs.Completion
	_, err := p.cq.Wait(patient(t), done[:])
	rig.Check(t, err)
	return &done[0]
}

func nextRequest(t testing.TB, l *verbs.Listener) *verbs.ConnRequest {
	t.Helper()
	request, err := l.Next(patient(t))
	rig.Check(t, err)
	return request
}

func accept(t testing.TB, l *verbs.Listener, qp *verbs.QP) *verbs.Conn {
	t.Helper()
	conn, err := nextRequest(t, l).Accept(patient(t), qp, verbs.ConnConfig{})
	rig.Check(t, err)
	return conn
}

func awaitEnd(t testing.TB, conn *verbs.Conn) {
	t.Helper()
	select {
	case <-conn.Done():
	case <-patient(t).Done():
		t.Fatal("the connection does not end")
	}
}
