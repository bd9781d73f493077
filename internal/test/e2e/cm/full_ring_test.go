package cm

import (
	"net/netip"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/fabric"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/verbs"
)

// A jammedLink receives nothing for as long as full is set.
type jammedLink struct {
	*fabric.Link
	full atomic.Bool
}

type jammedPort struct {
	link.Port
	full *atomic.Bool
}

func (l *jammedLink) Port(shard int) link.Port { return jammedPort{l.Link.Port(shard), &l.full} }

func (p jammedPort) Receive(now transport.Time, deliver func(*link.Train)) int {
	if p.full.Load() {
		return 0
	}
	return p.Port.Receive(now, deliver)
}

// jam leaves the link's senders no room.
func (l *jammedLink) jam() {
	l.full.Store(true)
	for room := true; room; l.Inbox().Commit() {
		room = l.Inbox().Reserve(make([][]byte, 1), []int{1}) == 1
	}
}

func deviceOn(t *testing.T, l link.Link) *verbs.Device {
	device := rig.Must(nic.NewDevice(nic.Config{Name: "rxed0", Link: l, Workers: 1, Log: zap.NewNop()}))(t)
	server := control.NewServer(zap.NewNop(), device)
	t.Cleanup(func() { rig.Check(t, server.Close()) })
	conn := rig.Must(server.Connect())(t)
	return rig.Own(t, rig.Must(verbs.Open(dial.Setter(func(o *dial.Options) { o.Conn = conn })))(t))
}

func TestTheLastACKWaitsForRoomToBeSent(t *testing.T) {
	for _, ending := range []string{"close", "destroy", "reset", "exit"} {
		t.Run(ending, func(t *testing.T) {
			links := rig.Must(fabric.NewSwitch(2))(t)
			jammed := &jammedLink{Link: links[0]}
			a, b := connect(t, newProgram(t, deviceOn(t, jammed)), newProgram(t, deviceOn(t, links[1])), netip.MustParseAddr("192.0.2.2"))
			jammed.jam()
			rig.Check(t, a.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Flags: verbs.SendSignaled}))
			rig.Check(t, b.next(t).Err())
			rig.Check(t, endings[ending](t, b))
			jammed.full.Store(false)
			rig.Check(t, a.next(t).Err())
			awaitEnd(t, a.conn)
		})
	}
}
