package isolation

import (
	"bytes"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

// A client pauses for a fork. Unreliable messages show that nothing is dropped meanwhile.
func TestAPausedClientIsLeftAloneAndMissesNothing(t *testing.T) {
	const size = 20000
	d := loopback(t)
	n, paused, peer := newNeighbour(t, d, d), d.raw(t, alice), d.raw(t, bob)
	mine, theirs := paused.region(), peer.region()
	want := testhost.Pattern(size, 1)
	copy(mine.bytes[2*size:], want)
	copy(theirs.bytes, want)
	connect := func(typ ib.QPType) (p, q *rawQP) {
		p, q = paused.qp(typ, paused.cq(2), 2), peer.qp(typ, peer.cq(2), 2)
		return p.connect(peer.gid, q.QPN), q.connect(paused.gid, p.QPN)
	}
	receiver, unreliable := connect(ib.UC)
	writer, reliable := connect(ib.RC)
	receiver.receive(ib.SGE{Key: mine.Key, Length: size})

	call(paused, abi.Pause, abi.PauseRequest{Paused: true})
	unreliable.do(abi.SendEntry{Op: ib.OpSend}, ib.SGE{Key: theirs.Key, Length: size}, ib.StatusSuccess)
	reliable.write(abi.SendEntry{Op: ib.OpWrite, RKey: mine.Key, RemoteAddr: size}, ib.SGE{Key: theirs.Key, Length: size})
	reliable.ring()
	writer.write(abi.SendEntry{Op: ib.OpWrite, RKey: theirs.Key, RemoteAddr: size}, ib.SGE{Key: mine.Key, Addr: 2 * size, Length: size})
	writer.ring()
	n.works()
	if !isZero(mine.bytes[:2*size]) || !isZero(theirs.bytes[size:]) {
		t.Fatal("the device has reached into the paused client's memory")
	}

	call(paused, abi.Pause, abi.PauseRequest{})
	for _, q := range []*rawQP{receiver, reliable, writer} {
		q.cq.expect(ib.StatusSuccess)
	}
	for _, got := range [][]byte{mine.bytes, mine.bytes[size:], theirs.bytes[size:]} {
		if !bytes.Equal(got[:size], want) {
			t.Error("a message is wrong")
		}
	}
}

// pausedReceiver returns a UC QP of a paused client, to which another client has sent messages.
func pausedReceiver(t *testing.T, d daemon, messages, size uint32) *rawQP {
	t.Helper()
	paused, peer := d.raw(t, alice), d.raw(t, bob)
	receiver, sender := paused.qp(ib.UC, paused.cq(messages), messages), peer.qp(ib.UC, peer.cq(messages), messages)
	receiver.connect(peer.gid, sender.QPN)
	sender.connect(paused.gid, receiver.QPN)
	from, to := ib.SGE{Key: peer.region().Key, Length: size}, ib.SGE{Key: paused.region().Key, Length: size}
	call(paused, abi.Pause, abi.PauseRequest{Paused: true})
	for range messages {
		receiver.receive(to)
		sender.write(abi.SendEntry{Op: ib.OpSend}, from)
	}
	sender.ring()
	for range messages {
		sender.cq.expect(ib.StatusSuccess)
	}
	return receiver
}

func TestWhatIsHeldForAPausedClientIsBoundedAndLeavesRoomForAnother(t *testing.T) {
	const many = 4096 // More than a queue gives in one batch when it is flushed.
	d := loopback(t)
	n := newNeighbour(t, d, d)
	pausedReceiver(t, d, 200, regionSize)
	testhost.Eventually(t, "packets to be dropped", func() bool { return d.Stats(t).Counters["drop_client_paused"] > 0 })

	second := pausedReceiver(t, d, many, 8)
	n.works()
	call(second.owner, abi.Pause, abi.PauseRequest{})
	for range many {
		second.cq.expect(ib.StatusSuccess)
	}
}
