package ethernet

import (
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

// A socket refuses the frames of another queue, as it does those of a bond's slave, and counts nothing.
func TestSteeredFramesThatDoNotArriveAreCounted(t *testing.T) {
	a, b := pair(t, netlab.Wire{Queues: 2}, Config{})
	for _, payload := range []int{8, 1024} {
		deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(2, payload))
	}
	check(t, b.program.SetSocket(0, 0, b.ports[0].set.Load().receivers[1].FD()))
	for range 3 {
		send(a.ports[0].sockets, b.packet(2, 8))
	}
	testhost.Eventually(t, "the frames to be missed", func() bool { return b.counter("xdp_lost") >= 3 })
	if lost, steered := b.counter("xdp_lost"), b.counter("xdp_steered"); lost != 3 || steered != 5 {
		t.Errorf("%d of %d frames are lost, want 3 of 5", lost, steered)
	}
}

func TestFramesThatWaitOrFindNoRoomAreNotLost(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	expectNoLoss := func() {
		t.Helper()
		b.look()
		b.look()
		if lost := b.counter("xdp_lost"); lost != 0 {
			t.Fatalf("%d frames are lost", lost)
		}
	}
	const frames = maxReceiveRing + 100
	for range frames {
		send(a.ports[0].sockets, b.packet(2, 8))
	}
	dropped := func() uint64 { return b.counter("xsk_rx_dropped") + b.counter("xsk_rx_ring_full") }
	testhost.Eventually(t, "the ring to overflow", func() bool { return dropped() >= 100 })
	expectNoLoss()
	each(b.ports[0].sockets, frames, func([]byte) {})
	expectNoLoss()
}

func TestPacketsThatGoPastXDPAreCounted(t *testing.T) {
	a, b := pair(t, netlab.Wire{}, Config{})
	check(t, b.program.RemoveAddress(b.IPv4))
	send(a.ports[0].sockets, b.packet(2, 8))
	testhost.Eventually(t, "the packet to be counted", func() bool { return b.counter("xdp_bypassed") == 1 })
}

func TestZeroCopyLeavesChunksToTheNICWhenAllRingsAreFull(t *testing.T) {
	for _, workers := range []int{1, 2, 3, 4, 64} {
		for _, queues := range []int{1, 5, 64} {
			c := queueConfig(Config{Workers: workers, ZeroCopy: true}, 1, 0, queues)
			if left := c.ReceiveChunks - c.Receivers*c.ReceiveRing; left < driverChunks {
				t.Errorf("%d workers on %d queues leave %d chunks", workers, queues, left)
			}
		}
	}
}
