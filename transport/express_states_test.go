package transport_test

import (
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestShortCutsChangeNothingAcrossStates(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		got, want := troubledHistory(t, seed, true), troubledHistory(t, seed, false)
		for i := range min(len(got), len(want)) {
			if got[i] != want[i] {
				t.Fatalf("seed %d, step %d:\n   with short cuts: %s\nwithout short cuts: %s", seed, i, got[i], want[i])
			}
		}
	}
}

// troubledHistory is history with reordering, SQD, resets, revoked keys, atomics and local requests.
func troubledHistory(t *testing.T, seed uint64, shortCuts bool) (lines []string) {
	n := sim.New(seed)
	note := func(format string, args ...any) {
		lines = append(lines, fmt.Sprint(n.Now(), " ")+fmt.Sprintf(format, args...))
	}
	n.Tap = func(from *sim.Endpoint, p *wire.Packet) bool {
		headers := *p
		headers.Payload = nil
		note("QP %d sends %v with CRC %x", from.QPN, headers, crc32.ChecksumIEEE(p.Payload))
		return true
	}
	var ends [2]*sim.Endpoint
	var regions [2]*sim.Region
	for i := range ends {
		link := sim.Link{
			Delay: 5 * time.Microsecond, Rate: 25e9, MaxLate: 200 * time.Microsecond,
			Loss: anyOf(n.Rand, 0, 0.02, 0.15), Duplicate: anyOf(n.Rand, 0, 0.03), Reorder: anyOf(n.Rand, 0, 0.05),
		}
		e := n.AddHost(link).NewEndpoint(ib.RC, func(c *transport.Config) { c.Recovery = anyOf(n.Rand, nil, transport.NewPool(64)) })
		if !shortCuts {
			e.TakeNoShortCuts()
		}
		e.Sends.OnCompletion = func(c transport.Completion) { note("%v after %d", c, e.Sends.Retired) }
		e.Receives.OnCompletion = e.Sends.OnCompletion
		ends[i], regions[i] = e, e.Memory.Register(make([]byte, 4096))
		for at := range regions[i].Bytes {
			regions[i].Bytes[at] = byte(n.Rand.Uint32())
		}
	}
	connect := func() {
		attr := sim.DefaultAttr()
		attr.MTU, attr.SendPSN, attr.MinRNRTimer, attr.Timeout = 256, ib.PSN(n.Rand.Uint32())&ib.Mask24, 1, 6
		for _, e := range ends {
			note("reset: %v", e.Modify(&transport.Attr{}, ib.AttrState))
		}
		if err := sim.Connect(ends[0], ends[1], attr); err != nil {
			t.Fatal(err)
		}
	}
	connect()
	for id := range uint64(400) {
		i := anyOf(n.Rand, 0, 0, 0, 1)
		e, r := ends[i], randomRequest(n.Rand, regions[i], regions[1-i])
		switch odd := n.Rand.IntN(200); {
		case odd < 4:
			note("SQD: %v", e.Modify(&transport.Attr{State: ib.StateSQD, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained))
		case odd < 24:
			note("RTS: %v", e.Modify(&transport.Attr{State: ib.StateRTS}, ib.AttrState))
		case odd == 24, e.State == ib.StateError:
			connect()
		case odd == 25:
			e.Memory.Revoke(regions[i].Key)
			n.After(20*time.Microsecond, func() { e.Memory.Add(regions[i]) })
		case odd < 32:
			r.Op, r.Flags, r.SGEs, r.RemoteAddr = ib.OpFetchAdd, 0, []ib.SGE{regions[i].Part(0, 8)}, regions[1-i].Addr&^7+8
		case odd < 38:
			window := e.Memory.Register(make([]byte, 8))
			window.Window = true
			r.Op, r.RKey = ib.OpLocalInvalidate, window.Key
		}
		if r.ID = id; r.Op != ib.OpWrite {
			n.After(anyOf(n.Rand, 0, 50*time.Microsecond), func() {
				ends[1-i].PostReceive(transport.ReceiveRequest{ID: id, SGEs: []ib.SGE{regions[1-i].SGE}})
			})
		}
		e.PostSend(r)
		n.Run(anyOf[time.Duration](n.Rand, 0, 0, 1, 5, 40) * time.Microsecond)
		note("%v %v %v", e.Busy(), e.Deadline(), e.InFlight())
	}
	n.Run(5 * time.Millisecond)
	for i, e := range ends {
		note("end: %v %v %d %x %v", e.Counters(), e.Events, e.Sends.Retired, crc32.ChecksumIEEE(regions[i].Bytes), e.Snapshot())
	}
	return lines
}
