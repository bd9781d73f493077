package cm

import (
	"net/netip"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/testhost/rig"
	"github.com/rxed/rxed/verbs"
)

// A jammedLink has no room to send for as long as full is set.
type jammedLink struct {
	link.Link
	full atomic.Bool
}

type jammedPort struct {
	link.Port
	full *atomic.Bool
}

func (l *jammedLink) Port(worker int) link.Port { return jammedPort{l.Link.Port(worker), &l.full} }

func (p jammedPort) Frame() []byte {
	if p.full.Load() {
		return nil
	}
	return p.Port.Frame()
}

func deviceOn(t *testing.T, l link.Link) *verbs.Device {
	device := rig.Must(nic.NewDevice(nic.Config{Name: "rxed0", Link: l, Workers: 1, Log: zap.NewNop()}))(t)
	server := nic.NewServer(zap.NewNop(), device)
	t.Cleanup(func() { rig.Check(t, server.Close()) })
	conn := rig.Must(server.Connect())(t)
	return rig.Own(t, rig.Must(verbs.Open(dial.Setter(func(o *dial.Options) { o.Conn = conn })))(t))
}

func TestTheLastACKWaitsForRoomToBeSent(t *testing.T) {
	for _, ending := range []string{"close", "destroy", "reset", "exit"} {
		t.Run(ending, func(t *testing.T) {
			near, far, err := link.NewCable()
			rig.Check(t, err)
			jammed := &jammedLink{Link: far}
			a, b := connect(t, newProgram(t, deviceOn(t, near)), newProgram(t, deviceOn(t, jammed)), netip.MustParseAddr("192.0.2.2"))
			jammed.full.Store(true)
			rig.Check(t, a.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSignaled}))
			rig.Check(t, b.next(t).Err())
			rig.Check(t, endings[ending](t, b))
			jammed.full.Store(false)
			rig.Check(t, a.next(t).Err())
			awaitEnd(t, a.conn)
		})
	}
}
