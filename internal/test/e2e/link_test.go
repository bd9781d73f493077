package e2e

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// awaitEvent passes over other events: the kernel adds and removes IPv6 addresses by itself.
func awaitEvent(t *testing.T, dev *verbs.Device, want verbs.EventType) verbs.DeviceInfo {
	t.Helper()
	for ctx := rig.Context(t); ; {
		if rig.Must(dev.NextEvent(ctx))(t).Type == want {
			return rig.Must(dev.Query())(t)
		}
	}
}

func TestPortEventsFollowTheLink(t *testing.T) {
	testhost.NeedTool(t, "ip")
	a, b := twoNodes(t, netlab.Wire{})
	endA, endB := ends(t, a, b, rig.Options{})
	expectPorts := func(event verbs.EventType, up bool) {
		t.Helper()
		for _, e := range []*rig.End{endA, endB} { // One is set down, and the other loses carrier.
			if got := awaitEvent(t, e.Dev, event).Up; got != up {
				t.Fatalf("after %v, Up is %v", event, got)
			}
		}
	}
	a.Run(t, "ip", "link", "set", netlab.Iface, "down")
	expectPorts(verbs.EventPortError, false)
	endA.Post(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte("survives"), Remote: endB.MR.Remote()})
	testhost.Eventually(t, "a packet to be lost", func() bool { return a.Stats(t).Counters["drop_link_down"] > 0 })

	a.Run(t, "ip", "link", "set", netlab.Iface, "up")
	expectPorts(verbs.EventPortActive, true)
	endA.Done()
	endB.ExpectBytes(0, []byte("survives"))
	rig.Everything(endA, endB, 1025)
}

func TestGIDEventsFollowAddresses(t *testing.T) {
	testhost.NeedTool(t, "ip")
	a, b := twoNodes(t, netlab.Wire{})
	dev := a.Open(t)
	for _, c := range []struct {
		added netip.Prefix
		peer  netip.Addr
	}{{netip.MustParsePrefix("192.0.2.11/24"), b.IPv4}, {netip.MustParsePrefix("2001:db8::11/64"), b.IPv6}} {
		change := func(verb string, listed bool) {
			a.Run(t, "ip", "address", verb, c.added.String(), "dev", netlab.Iface)
			testhost.Eventually(t, "the event for the change", func() bool {
				return slices.Contains(awaitEvent(t, dev, verbs.EventGIDChange).GIDs, c.added.Addr()) == listed
			})
		}
		change("add", true)
		endA, endB := rig.NewEnd(t, dev, rig.Options{GID: c.added.Addr()}), rig.NewEnd(t, b.Open(t), rig.Options{GID: c.peer})
		rig.Connect(endA, endB)
		rig.Everything(endA, endB, 1025)
		change("delete", false)
		rig.Refused(t, rig.Err(endA.PD.CreateAH(verbs.Path{Dest: c.peer, Source: c.added.Addr()})), verbs.ErrInvalid, "not a GID")
	}
}
