package verbs_test

import (
	"net/netip"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestFindingADevice(t *testing.T) {
	t.Setenv("RXED_SOCKET", rig.Loopback(t, 2).Socket)
	list := rig.Must(verbs.Devices())(t)
	if len(list) != 1 || list[0].Name != "rxed0" || list[0].Workers != 2 || !list[0].Up || list[0].GIDs[1] != netip.MustParseAddr("127.0.0.1") {
		t.Fatalf("got %+v", list)
	}
	dev := rig.Own(t, rig.Must(verbs.Open(verbs.WithDevice("rxed0")))(t))
	if got := rig.Must(dev.Query())(t).GUID; got != list[0].GUID || got == 0 {
		t.Errorf("the GUID is %#x, and %#x in the list", got, list[0].GUID)
	}
	rig.Refused(t, rig.Err(verbs.Open(verbs.WithDevice("mlx5_0"))), syscall.ENODEV, "mlx5_0", "rxe devices")
}

func TestBadArgumentsAreRefused(t *testing.T) {
	d := rig.Loopback(t, 1)
	e, foreign := rig.NewEnd(t, d.Open(t), rig.Options{}), rig.NewEnd(t, d.Open(t), rig.Options{})
	limits, before := rig.Must(e.Dev.Query())(t), d.Stats(t).Objects
	qp := func(c verbs.QPConfig) error { c.SendCQ = e.CQ; return rig.Err(e.PD.CreateQP(c)) }
	for _, c := range []struct {
		err   error
		words string
	}{
		{rig.Err(e.Dev.CreateCQ(0)), "depth"},
		{rig.Err(e.Dev.CreateCQ(-1)), "depth"},
		{e.CQ.Resize(limits.MaxCQDepth + 1), "depth"},
		{rig.Err(e.PD.CreateQP(verbs.QPConfig{})), "SendCQ"},
		{qp(verbs.QPConfig{RecvCQ: foreign.CQ}), "receive CQ"},
		{qp(verbs.QPConfig{Type: verbs.XRCTarget}), "XRCD.CreateQP"},
		{qp(verbs.QPConfig{SendDepth: limits.MaxQueueDepth + 1}), "max_send_wr"},
		{qp(verbs.QPConfig{RecvDepth: -1}), "max_recv_wr"},
		{qp(verbs.QPConfig{SendSGE: limits.MaxSGE + 1}), "max_send_sge"},
		{qp(verbs.QPConfig{RecvSGE: 1 << 28}), "max_recv_sge"},
		{qp(verbs.QPConfig{MaxInline: limits.MaxInline + 1}), "max_inline_data"},
		{rig.Err(e.PD.CreateSRQ(verbs.SRQConfig{Depth: -1})), "max_wr"},
		{rig.Err(e.PD.CreateSRQ(verbs.SRQConfig{CQ: e.CQ})), "XRCD"},
		{rig.Err(e.PD.AllocMR(0, 0)), "size"},
		{rig.Err(e.PD.AllocMR(1, verbs.AccessRemoteWrite)), "local write"},
		{rig.Err(e.PD.RegisterMR(make([]byte, 1), 1<<20)), "access flags"},
		{e.MR.Reregister(foreign.PD, 0), "protection domain"},
		{rig.Err(e.PD.AllocMW(3)), "1 or 2"},
		{rig.Err(e.PD.CreateAH(verbs.Path{})), "no destination"},
		{rig.Err(e.PD.CreateAH(verbs.Path{Dest: limits.GIDs[1], Source: netip.MustParseAddr("192.0.2.77")})), "not a GID"},
		{rig.Err(e.PD.CreateAH(verbs.Path{Dest: netip.IPv6Loopback(), Source: limits.GIDs[1]})), "IP versions"},
		{e.QP.AttachMulticast(netip.MustParseAddr("239.1.1.1")), "use UD"},
		{e.QP.PostSend(verbs.SendWR{}), "connect it first"},
	} {
		rig.Refused(t, c.err, verbs.ErrInvalid, c.words)
	}
	for kind, n := range d.Stats(t).Objects {
		if n != before[kind] {
			t.Errorf("%s went from %d to %d", kind, before[kind], n)
		}
	}
}

func TestParkedClientsAreWoken(t *testing.T) {
	const clients, alwaysWatched = 14, 8
	d := rig.Loopback(t, 1)
	var ends []*rig.End
	for range clients {
		dev := d.Open(t)
		e, _ := rig.Connected(t, dev, dev, rig.Options{})
		ends = append(ends, e)
	}
	busy := ends[0]
	parked := func() (list []*rig.End) {
		testhost.Eventually(t, "idle clients to be parked", func() bool {
			busy.Do(verbs.SendWR{Op: verbs.OpWrite})
			list = nil
			for _, e := range ends[1:] {
				if e.Dev.IsParked() {
					list = append(list, e)
				}
			}
			return len(list) >= clients-alwaysWatched-1
		})
		return list
	}

	for _, e := range parked() {
		testhost.Eventually(t, "the worker to sleep", e.Dev.IsAsleep)
		e.Do(verbs.SendWR{Op: verbs.OpWrite})
	}

	// A SEND that finds no receive is sent again so soon that the worker never sleeps.
	from, to := rig.Connected(t, busy.Dev, busy.Dev, rig.Options{})
	rig.Check(t, to.QP.Modify(verbs.QPAttr{MinRNRTimer: 1}, verbs.AttrMinRNRTimer))
	from.Post(verbs.SendWR{Op: verbs.OpSend})
	for range 2 {
		for _, e := range parked() {
			e.Do(verbs.SendWR{Op: verbs.OpWrite})
		}
	}
}
