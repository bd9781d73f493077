package isolation

import (
	"errors"
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

// nextMessage waits for a message on an event channel.
func nextMessage(t testing.TB, channel int) []byte {
	t.Helper()
	message := make([]byte, 512)
	for {
		n, _, err := unix.Recvfrom(channel, message, unix.MSG_DONTWAIT)
		if !errors.Is(err, unix.EAGAIN) {
			rig.Check(t, err)
			return message[:n]
		}
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(channel), Events: unix.POLLIN}}, int(testhost.Patience.Milliseconds())); ready == 0 {
			t.Fatal("an event does not come")
		}
	}
}

// raiseCompletionEvents arms some CQs and has an entry added to each, again and again.
// It reads no event, and returns how many each CQ has raised.
func raiseCompletionEvents(c *raw, cqs, rounds int) map[abi.Handle]int {
	var qps []*rawQP
	raised := map[abi.Handle]int{}
	for range cqs {
		q := c.qp(ib.RC, c.cq(1), 1)
		q.moveTo(ib.StateError, abi.QPAttr{}, 0)
		qps, raised[q.cq.handle] = append(qps, q), rounds
	}
	for range rounds {
		for _, q := range qps {
			q.cq.Armed.Store(abi.ArmedAny)
			q.receive(ib.SGE{})
			c.bells[q.Worker].Ring(q.Doorbell)
		}
		c.kick(0)
		for _, q := range qps {
			for spins := 0; q.cq.Armed.Load() != 0; spins++ {
				if spins > 100 {
					testhost.Eventually(c.t, "the flush", func() bool { return q.cq.Armed.Load() == 0 })
				}
				cpu.Yield()
			}
			q.cq.Head.Add(1)
		}
	}
	return raised
}

// expectEvents reads so many events of each object, and no others.
func (c *raw) expectEvents(want map[abi.Handle]int) {
	c.t.Helper()
	for len(want) > 0 {
		e := abi.ParseEvent(nextMessage(c.t, c.events))
		want[e.Handle]--
		switch {
		case want[e.Handle] < 0:
			c.t.Fatalf("one event too many: %+v", e)
		case want[e.Handle] == 0:
			delete(want, e.Handle)
		}
	}
}

func (c *raw) datagramID() abi.Handle {
	id := call(c, abi.CMCreate, abi.CMCreateRequest{Space: abi.CMSpaceUDP}).Handle
	call(c, abi.CMBind, abi.CMBindRequest{ID: id, Address: abi.CMAddressOf(netip.AddrPortFrom(c.gid.Addr(), 0))})
	return id
}

func group(id abi.Handle, n byte) abi.CMGroupRequest {
	return abi.CMGroupRequest{ID: id, Group: abi.GIDOf(netip.AddrFrom4([4]byte{239, 0, 0, n})), SendOnly: true}
}

// expectSerials reads the first n events of an ID.
func expectSerials(t *testing.T, channel, n int) {
	t.Helper()
	for want := range uint32(n) {
		if e := abi.Decode[abi.CMEvent](nextMessage(t, channel)); e.Serial != want+1 {
			t.Fatalf("event %d has the serial %d", want+1, e.Serial)
		}
	}
}

func TestAClientThatReadsNoEventsLosesNobodysEvents(t *testing.T) {
	const events = 1000               // Far more than a socket holds.
	d := limited(t, "--nofile=16384") // The race detector would make this take a minute.
	deaf, sibling := d.raw(t, alice), d.raw(t, alice)
	unread := raiseCompletionEvents(deaf, 3000, 90)

	sibling.expectEvents(raiseCompletionEvents(sibling, 10, events/10))
	q, _ := sibling.loop(ib.RC, 1)
	for range events {
		q.moveTo(ib.StateSQD, abi.QPAttr{NotifyDrained: true}, ib.AttrNotifyDrained)
		q.moveTo(ib.StateRTS, abi.QPAttr{}, 0)
	}
	sibling.expectEvents(map[abi.Handle]int{q.Handle: events})
	joined := map[abi.Handle]int{}
	for range events {
		id := sibling.datagramID()
		call(sibling, abi.CMJoin, group(id, 1))
		joined[id] = 1
	}
	sibling.expectEvents(joined)

	deaf.expectEvents(unread)
	d.AwaitCounter(t, "drop_events", 0)
}

func TestCallsThatWouldPileUpEventsAreRefused(t *testing.T) {
	c := loopback(t).raw(t, alice)
	r := group(c.datagramID(), 1)
	n, _, err := exhaust(c, func(c *raw) (abi.Handle, error) {
		_, err := abi.CMJoin.Do(c.Conn, r)
		if err == nil {
			call(c, abi.CMLeave, r)
		}
		return 0, err
	})
	rig.Refused(t, err, unix.ENOBUFS, "read its events")
	rig.Refused(t, rig.Err(abi.CMMigrate.Do(c.Conn, abi.CMMigrateRequest{ID: r.ID})), unix.ENOBUFS, "read them")
	expectSerials(t, c.events, n)
	call(c, abi.CMJoin, r)
}

func TestMigrationTakesEveryUnreadEventAlong(t *testing.T) {
	const groups = 100
	d := loopback(t)
	c := d.raw(t, alice)
	id := c.datagramID()
	for i := range byte(groups) {
		call(c, abi.CMJoin, group(id, i))
	}
	channel, fds := exchange(c, abi.CreateChannel, abi.Empty{})
	call(c, abi.CMMigrate, abi.CMMigrateRequest{ID: id, Channel: channel.Handle})
	expectSerials(t, fds[0], groups)
}
