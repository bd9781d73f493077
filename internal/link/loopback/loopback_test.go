package loopback

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

func open(t *testing.T) *Link {
	t.Helper()
	l, err := Open(nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestStateIsUsableAnywhere(t *testing.T) {
	for _, s := range []*link.State{open(t).State(), open(t).State()} {
		if !s.Loopback || !s.Up || s.MTU < 4096+100 || !s.Addresses[0].IP.Is6() || s.Addresses[1] != localhost4 {
			t.Errorf("state is %+v", s)
		}
	}
}

func TestAddressesAreFollowed(t *testing.T) {
	h := testhost.NewHost(t)
	var l *Link
	h.Do(t, func() { l = open(t) })
	if got := l.State().Addresses; !slices.Equal(got, []link.Address{localhost6, localhost4}) {
		t.Fatalf("a bare host has %v", got)
	}
	added := netip.MustParseAddr("192.0.2.7")
	for _, verb := range []string{"add", "del"} {
		h.Run(t, "ip", "addr", verb, "192.0.2.7/32", "dev", "lo")
		testhost.Eventually(t, "a change is announced", func() bool { return len(l.Changed()) > 0 })
		<-l.Changed()
		if s := l.State(); s.IsLocal(added) != (verb == "add") || s.Addresses[0] != localhost6 {
			t.Errorf("after %s: %v", verb, s.Addresses)
		}
	}
}

func TestNothingLeavesOrArrives(t *testing.T) {
	l := open(t)
	p := l.Port(3)
	group, err := link.NewPath(t.Context(), l, localhost4, wire.Path{Dst: netip.MustParseAddr("239.1.2.3")})
	if err != nil {
		t.Fatal(err)
	}
	p.Send(group, []wire.Packet{{Opcode: wire.SendOnly.On(wire.UD), Payload: make([]byte, 4096)}})
	if p.Room(group, 0) == 0 || p.Flush() || p.Receive(0, nil) != 0 || p.Sleep() != transport.Never || len(p.Descriptors()) != 0 {
		t.Error("the port is not idle")
	}
	_, err = l.Resolve(t.Context(), localhost4, netip.MustParseAddr("192.0.2.9"))
	if !errors.Is(err, unix.ENETUNREACH) || !strings.Contains(err.Error(), "--iface") {
		t.Errorf("resolving another host: %v", err)
	}
}

func TestGroups(t *testing.T) {
	l, group := open(t), netip.MustParseAddr("239.1.2.3")
	if hop, err := l.Resolve(t.Context(), localhost4, group); err != nil || hop.MAC() != (link.MAC{1, 0, 0x5e, 1, 2, 3}) {
		t.Errorf("resolving a group: %v, %v", hop, err)
	}
	leave, err := l.Join(group)
	if err != nil {
		t.Fatal(err)
	}
	leave()
	if _, err := l.Join(localhost4.IP); !errors.Is(err, unix.EINVAL) {
		t.Errorf("joining a host: %v", err)
	}
}
