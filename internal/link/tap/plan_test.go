package tap

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

func peer(n byte) netip.Addr { return netip.AddrFrom4([4]byte{192, 0, 2, n}) }

// A source is a port that receives one packet from each of some peers.
type source struct {
	link.Port
	peers []byte
}

func (s *source) Receive(_ transport.Time, deliver func(*link.Train)) int {
	for _, n := range s.peers {
		ip := make([]byte, 20)
		copy(ip[12:], peer(n).AsSlice())
		deliver(&link.Train{Envelope: wire.Envelope{IP: ip}, Packets: make([]wire.Packet, 1), Bytes: 58})
	}
	return len(s.peers)
}

func TestEachPeerGetsItsOwnFaults(t *testing.T) {
	var tap Tap
	inner := &source{}
	port := tap.Wrap(inner, 0)
	step := func(at time.Duration, sent []byte, want ...byte) {
		t.Helper()
		var got []byte
		inner.peers = sent
		port.Receive(transport.Time(0).Add(at), func(train *link.Train) {
			for range train.Packets {
				got = append(got, train.Envelope.IP[15])
			}
		})
		if !slices.Equal(got, want) {
			t.Fatalf("at %v, of %v: got %v, want %v", at, sent, got, want)
		}
	}
	all := []byte{1, 2, 3}
	tap.SetPeerFaults(peer(2), Faults{Loss: abi.FaultScale})
	step(0, all, 1, 3)
	tap.SetPeerFaults(peer(1), Faults{Delay: int64(time.Second)})
	step(0, all, 3)
	tap.SetFaults(Faults{Duplicate: abi.FaultScale}) // It leaves the delayed packet where it is.
	step(time.Millisecond, all, 3, 3)
	step(time.Second, nil, 1)
	tap.SetPeerFaults(peer(2), Faults{})
	step(time.Second, []byte{2}, 2, 2)
	tap.SetFaults(Faults{})
	step(time.Second, all, 1, 1, 2, 3)
}

func TestPeersAreListedAndLimited(t *testing.T) {
	var tap Tap
	bad := Faults{Loss: 1}
	tap.SetFaults(bad)
	for n := range abi.MaxFaultPeers {
		if !tap.SetPeerFaults(peer(byte(255-n)), bad) {
			t.Fatalf("no room for peer %d", n)
		}
	}
	if tap.SetPeerFaults(netip.IPv6Loopback(), bad) || !tap.SetPeerFaults(peer(7), bad) {
		t.Error("a full list must refuse a new peer, and take a change")
	}
	var after netip.Addr
	for n := range abi.MaxFaultPeers {
		after = tap.PeerFaults(after).Peer.Addr()
		if after != peer(byte(n)) {
			t.Fatalf("entry %d is %v", n, after)
		}
	}
	if end := tap.PeerFaults(after); end != (abi.PeerFaults{}) || tap.Faults() != bad {
		t.Errorf("after the last: %v; for all others: %v", end, tap.Faults())
	}
}
