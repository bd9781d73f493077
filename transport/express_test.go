package transport_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestShortCutsChangeNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		got, want := history(t, seed, true), history(t, seed, false)
		for i := range min(len(got), len(want)) { // The last line of either has no match in the middle.
			if got[i] != want[i] {
				t.Fatalf("seed %d, step %d:\n   with short cuts: %s\nwithout short cuts: %s", seed, i, got[i], want[i])
			}
		}
	}
}

func anyOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// history runs random work, most of it short, over a bad link, and returns all that could be seen.
func history(t *testing.T, seed uint64, shortCuts bool) (lines []string) {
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
		link := sim.Link{Delay: 5 * time.Microsecond, Rate: 25e9, Loss: anyOf(n.Rand, 0, 0.03), Duplicate: anyOf(n.Rand, 0, 0.03)}
		e := n.AddHost(link).NewEndpoint(ib.RC, func(c *transport.Config) {
			c.Recovery, c.SignalAll = anyOf(n.Rand, nil, transport.NewPool(64)), n.Rand.IntN(4) == 0
		})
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
	attr := sim.DefaultAttr()
	attr.MTU, attr.SendPSN, attr.MinRNRTimer = 256, ib.Mask24-100, 1
	if err := sim.Connect(ends[0], ends[1], attr); err != nil {
		t.Fatal(err)
	}
	for id := range uint64(400) {
		i := anyOf(n.Rand, 0, 0, 0, 1)
		r := randomRequest(n.Rand, regions[i], regions[1-i])
		r.ID = id
		if r.Op != ib.OpWrite {
			n.After(anyOf(n.Rand, 0, 50*time.Microsecond), func() {
				ends[1-i].PostReceive(transport.ReceiveRequest{ID: id, SGEs: []ib.SGE{regions[1-i].SGE}})
			})
		}
		if n.Rand.IntN(20) == 0 {
			ends[i].Throttle(n.Rand.IntN(3) == 0)
			n.Run(anyOf(n.Rand, time.Microsecond, 30*time.Microsecond, 300*time.Microsecond))
		}
		ends[i].PostSend(r)
	}
	n.Run(time.Second)
	for i, e := range ends {
		note("end: %v %v %d %x", e.Counters(), e.Events, e.Sends.Retired, crc32.ChecksumIEEE(regions[i].Bytes))
	}
	note("%v", [...]transport.Snapshot{ends[0].Snapshot(), ends[1].Snapshot()})
	return lines
}

func randomRequest(random *rand.Rand, local, remote *sim.Region) transport.SendRequest {
	size := anyOf(random, 0, 1, 7, 64, 64, 64, 255, 256, 257)
	r := transport.SendRequest{
		Op:    anyOf(random, ib.OpWrite, ib.OpWrite, ib.OpWrite, ib.OpWrite, ib.OpWriteImm, ib.OpSend, ib.OpSendImm, ib.OpRead),
		Flags: anyOf(random, 0, 0, 0, ib.SendSignaled, ib.SendSolicited, ib.SendFence),
		SGEs:  []ib.SGE{local.Part(random.IntN(3000), size)},
		Imm:   random.Uint32(), RKey: remote.Key, RemoteAddr: remote.Addr + random.Uint64N(3000),
	}
	switch odd := random.IntN(2000); {
	case odd == 0:
		r.RKey++
	case odd == 1:
		r.SGEs[0].Key++
	case odd == 2:
		r.Malformed = true
	case odd < 100:
		r.SGEs = append(r.SGEs, local.Part(0, 5))
	case odd < 400 && r.Op != ib.OpRead:
		r.Flags, r.SGEs, r.Inline = r.Flags|ib.SendInline, nil, local.Bytes[:size]
	}
	return r
}
