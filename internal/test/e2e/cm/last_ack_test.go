package cm

import (
	"errors"
	"fmt"
	"net/netip"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// An end is one side of a connection.
type end struct {
	program
	qp   *verbs.QP
	conn *verbs.Conn
}

// connect gives two programs a new connection, with a receive posted at the server.
func connect(t testing.TB, client, server program, ip netip.Addr) (a, b end) {
	t.Helper()
	return connectQP(t, end{program: client, qp: client.newQP(t, verbs.RC)}, server, ip)
}

// connectQP is connect for a client that has its QP already.
func connectQP(t testing.TB, client end, server program, ip netip.Addr) (a, b end) {
	t.Helper()
	a, b = client, end{program: server, qp: server.newQP(t, verbs.RC)}
	server.postReceive(t, b.qp, 64)
	l := server.listen(t, verbs.RC, 0)
	dialed, ctx := make(chan error, 1), patient(t)
	go func() {
		var err error
		a.conn, err = a.qp.Dial(ctx, at(ip, l.Addr().Port()), verbs.ConnConfig{})
		dialed <- err
	}()
	b.conn = accept(t, l, b.qp)
	rig.Check(t, errors.Join(<-dialed, l.Close()))
	return a, b
}

func (e end) moveTo(s verbs.QPState) error {
	return e.qp.Modify(verbs.QPAttr{State: s}, verbs.AttrState)
}

// endings are the ways in which a program can be done with a connection.
var endings = map[string]func(testing.TB, end) error{
	"close":      func(_ testing.TB, e end) error { return e.conn.Close() },
	"disconnect": func(t testing.TB, e end) error { return e.conn.Disconnect(patient(t)) },
	"destroy":    func(_ testing.TB, e end) error { return errors.Join(e.qp.Close(), e.conn.Close()) },
	"reset":      func(_ testing.TB, e end) error { return errors.Join(e.moveTo(verbs.StateReset), e.conn.Close()) },
	"exit":       func(_ testing.TB, e end) error { return e.Close() },
}

func closeOnReceipt(t *testing.T, from, to node, ip netip.Addr, rounds int) {
	for name, finish := range endings {
		t.Run(name, func(t *testing.T) {
			client, failed := from.open(t), 0
			for range rounds {
				a, b := connect(t, client, to.open(t), ip)
				rig.Check(t, a.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("bye"), Flags: verbs.SendSignaled}))
				rig.Check(t, b.next(t).Err())
				rig.Check(t, finish(t, b))
				if a.next(t).Err() != nil {
					failed++
				}
				rig.Check(t, errors.Join(a.conn.Close(), a.qp.Close(), b.Close()))
			}
			if failed > 0 {
				t.Errorf("%d of %d SENDs that were delivered have failed", failed, rounds)
			}
		})
	}
}

func TestASendSucceedsThoughItsReceiverClosesOnReceipt(t *testing.T) {
	const rounds = 20
	t.Run("one device", func(t *testing.T) {
		n := startDaemon(t, testhost.NewHost(t), "--loopback", "--workers", "4")
		closeOnReceipt(t, n, n, loopbackIP, rounds)
	})
	for _, queues := range []int{1, 4} {
		t.Run(fmt.Sprint("a wire with ", queues, " queues"), func(t *testing.T) {
			hostA, hostB := testhost.Pair(t, netlab.Wire{Queues: queues})
			a := startDaemon(t, hostA, "--iface", netlab.Iface, "--workers", "4")
			b := startDaemon(t, hostB, "--iface", netlab.Iface, "--workers", "4")
			if queues > 1 {
				inject(t, a, abi.SetFaults, abi.Faults{Reorder: abi.FaultScale / 2, Seed: 1})
			}
			closeOnReceipt(t, a, b, b.IPv4, rounds)
		})
	}
}
