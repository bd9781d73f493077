package cm

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

func TestZonesGoInAndComeOut(t *testing.T) {
	a, b := twoNodes(t)
	client, server := a.open(t), b.open(t)
	near := rig.Must(client.Query())(t).GIDs[0].WithZone(netlab.Iface)
	far := rig.Must(server.Query())(t).GIDs[0].WithZone(netlab.Iface)
	l := rig.Must(server.Listen(verbs.RC, at(far, 7)))(t)
	equal(t, l.Addr().Addr(), far)

	for _, zone := range []string{"nosuch", "lo", "1"} {
		astray := far.WithZone(zone)
		wantError(t, rig.Err(client.newQP(t, verbs.RC).Dial(patient(t), at(astray, 7), verbs.ConnConfig{})), syscall.ENODEV)
		wantError(t, rig.Err(client.newQP(t, verbs.RC).Dial(patient(t), at(far, 7), verbs.ConnConfig{Source: near.WithZone(zone)})), syscall.ENODEV)
		wantError(t, rig.Err(server.Listen(verbs.RC, at(astray, 8))), syscall.ENODEV)
		wantError(t, rig.Err(client.pd.CreateAH(verbs.Path{Dest: astray})), syscall.ENODEV)
		group := netip.MustParseAddr("ff02::99").WithZone(zone)
		wantError(t, rig.Err(client.pd.Join(patient(t), client.newQP(t, verbs.UD), group)), syscall.ENODEV)
		wantError(t, client.newQP(t, verbs.UD).AttachMulticast(group), syscall.ENODEV)
	}

	for _, dest := range []netip.Addr{far, far.WithZone("")} {
		qp, dialed := client.newQP(t, verbs.RC), make(chan error, 1)
		var conn *verbs.Conn
		go func() {
			var err error
			conn, err = qp.Dial(t.Context(), at(dest, 7), verbs.ConnConfig{})
			dialed <- err
		}()
		request := nextRequest(t, l)
		equal(t, [2]netip.Addr{request.LocalAddr().Addr(), request.RemoteAddr().Addr()}, [2]netip.Addr{far, near})
		accepted := rig.Must(request.Accept(patient(t), server.newQP(t, verbs.RC), verbs.ConnConfig{}))(t)
		rig.Check(t, <-dialed)
		equal(t, [2]netip.Addr{conn.LocalAddr().Addr(), conn.RemoteAddr().Addr()}, [2]netip.Addr{near, far})
		equal(t, accepted.RemoteAddr(), conn.LocalAddr())
		path := rig.Must(qp.Query())(t).Path
		equal(t, [2]netip.Addr{path.Source, path.Dest}, [2]netip.Addr{near, far})
	}

	qp := client.newQP(t, verbs.RC)
	rig.Check(t, qp.Connect(verbs.Endpoint{GID: near, MTU: 1024}, verbs.Endpoint{GID: far.WithZone("theirs"), QPN: 99, MTU: 1024}))
	equal(t, rig.Must(qp.Query())(t).Path.Dest, far)
}
