package cm

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/rdmanet"
)

var loopbackIP = netip.MustParseAddr("127.0.0.1")

func loopbackNode(t testing.TB) node { return node{socket: rig.Loopback(t, 2).Socket} }

// inject makes a call of rxe fault.
func inject[Request comparable](t testing.TB, n node, c abi.Call[Request, abi.Empty], r Request) {
	conn := rig.Daemon{Socket: n.socket}.Dial(t)
	defer conn.Close()
	rig.Must(abi.Open.Do(conn, abi.DeviceRequest{}))(t)
	rig.Must(c.Do(conn, r))(t)
}

func TestAConnectionEndsWithItsQP(t *testing.T) {
	n := loopbackNode(t)
	for name, stop := range map[string]func(*testing.T, end){
		"closed":  func(t *testing.T, e end) { rig.Check(t, e.qp.Close()) },
		"reset":   func(t *testing.T, e end) { rig.Check(t, e.moveTo(verbs.StateReset)) },
		"flushed": func(t *testing.T, e end) { rig.Check(t, e.moveTo(verbs.StateError)) },
		"failed":  func(t *testing.T, e end) { inject(t, n, abi.FailQP, abi.FailRequest{QPN: e.qp.QPN()}) },
		"bad local key": func(t *testing.T, e end) {
			rig.Check(t, e.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, SGEs: []verbs.SGE{{Length: 1}}}))
			wantError(t, e.next(t).Err(), verbs.StatusLocalProtection)
		},
		"bad remote key": func(t *testing.T, e end) {
			rig.Check(t, e.qp.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte{1}}))
			wantError(t, e.next(t).Err(), verbs.StatusRemoteAccess)
		},
	} {
		t.Run(name, func(t *testing.T) {
			for side := range 2 {
				a, b := connect(t, n.open(t), n.open(t), loopbackIP)
				stop(t, []end{a, b}[side])
				awaitEnd(t, a.conn)
				awaitEnd(t, b.conn)
				rig.Check(t, errors.Join(a.conn.Disconnect(patient(t)), a.conn.Close(), b.conn.Close()))
			}
		})
	}
}

func TestAnOldConnectionLeavesAReusedQPAlone(t *testing.T) {
	n := loopbackNode(t)
	client, server := n.open(t), n.open(t)
	a, _ := connect(t, client, server, loopbackIP)
	for range 20 {
		rig.Check(t, a.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSignaled}))
		rig.Check(t, errors.Join(a.next(t).Err(), server.next(t).Err()))
		old := a.conn
		rig.Check(t, a.moveTo(verbs.StateReset))
		a, _ = connectQP(t, a, server, loopbackIP)
		rig.Check(t, old.Close())
	}
}

func TestNilArgumentsAreInvalid(t *testing.T) {
	n := loopbackNode(t)
	p, ctx := n.open(t), patient(t)
	var none context.Context
	a, _ := connect(t, p, n.open(t), loopbackIP)
	l, group := p.listen(t, verbs.RC, 0), netip.MustParseAddr("239.0.0.1")
	address := at(loopbackIP, l.Addr().Port())
	// refuse has a request used up by a call, which must reject it.
	refuse := func(call func(*verbs.ConnRequest) error) error {
		qp, dialed := p.newQP(t, verbs.RC), make(chan error, 1)
		go func() { dialed <- rig.Err(qp.Dial(ctx, address, verbs.ConnConfig{})) }()
		err := call(nextRequest(t, l))
		wantError(t, <-dialed, syscall.ECONNREFUSED)
		return err
	}
	_, _, lookupErr := p.pd.Lookup(none, address, nil)
	for _, err := range []error{
		refuse(func(r *verbs.ConnRequest) error { return rig.Err(r.Accept(ctx, nil, verbs.ConnConfig{})) }),
		refuse(func(r *verbs.ConnRequest) error {
			return rig.Err(r.Accept(none, p.newQP(t, verbs.RC), verbs.ConnConfig{}))
		}),
		refuse(func(r *verbs.ConnRequest) error { return r.Answer(nil, nil) }),
		rig.Err(p.pd.Join(ctx, nil, group)),
		rig.Err(p.pd.Join(none, p.newQP(t, verbs.UD), group)),
		lookupErr,
		rig.Err(p.newQP(t, verbs.RC).Dial(none, address, verbs.ConnConfig{})),
		rig.Err(l.Next(none)),
		a.conn.Disconnect(none),
		rig.Err(rdmanet.Dial(ctx, nil, address)),
		rig.Err(rdmanet.Dial(none, p.Device, address)),
		rig.Err(rdmanet.Listen(nil, address)),
	} {
		rig.Refused(t, err, verbs.ErrInvalid, "is nil")
	}
}

func stream(t testing.TB, n node) (client *rdmanet.Conn, server net.Conn) {
	l := rig.Must(rdmanet.Listen(n.open(t).Device, at(loopbackIP, 0)))(t)
	defer l.Close()
	dialer := rdmanet.Dialer{Device: n.open(t).Device, UserTimeout: 3 * time.Second}
	client = rig.Must(dialer.DialContext(patient(t), "rdma", l.Addr().String()))(t).(*rdmanet.Conn)
	server = rig.Must(l.Accept())(t)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() }) // The test has seen their results.
	return client, server
}

func TestClosingAStreamReportsWhatHasNotArrived(t *testing.T) {
	n := loopbackNode(t)
	closed, _ := stream(t, n)
	halfClosed, _ := stream(t, n)
	empty, _ := stream(t, n)
	inject(t, n, abi.SetFaults, abi.Faults{Loss: abi.FaultScale})
	rig.Must(closed.Write([]byte("lost")))(t)
	rig.Must(halfClosed.Write([]byte("lost")))(t)
	ended := make(chan error, 1)
	go func() { ended <- empty.Close() }()
	rig.Refused(t, halfClosed.CloseWrite(), syscall.ECONNABORTED, "4 bytes")
	rig.Refused(t, halfClosed.Close(), syscall.ECONNABORTED, "4 bytes")
	rig.Refused(t, closed.Close(), syscall.ECONNABORTED, "4 bytes")
	rig.Refused(t, <-ended, syscall.ECONNABORTED, "end of the stream")
	inject(t, n, abi.SetFaults, abi.Faults{})
}

func TestClosingAStreamAfterItsPeerIsNoError(t *testing.T) {
	n := loopbackNode(t)
	for round := range 30 {
		client, server := stream(t, n)
		rig.Must(client.Write([]byte("all")))(t)
		rig.Must(io.ReadFull(server, make([]byte, 3)))(t)
		closed := make(chan error, 1)
		go func() { closed <- server.Close() }()
		if round%2 == 0 {
			rig.Must(io.ReadAll(client))(t)
		}
		rig.Check(t, errors.Join(client.CloseWrite(), client.Close(), <-closed))
	}
}
