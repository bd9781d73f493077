package transport_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/sim"
	"github.com/rxed/rxed/internal/testhost"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestShortCutsChangeNothingInBursts(t *testing.T) { compareWays(t, (*history).runBursts) }

func TestShortCutsChangeNothingAcrossStates(t *testing.T) { compareWays(t, (*history).runTroubled) }

func compareWays(t *testing.T, run func(*history)) {
	t.Parallel()
	seeds := uint64(200)
	if testhost.Race() { // It makes this ten times slower. The run without it has them all.
		seeds = 10
	}
	for seed := range seeds {
		short, general := newHistory(t, seed), newHistory(t, seed)
		for _, e := range general.ends {
			e.TakeNoShortCuts()
		}
		got, want := short.record(run), general.record(run)
		for i := range min(len(got), len(want)) { // The last line of either has no match in the middle.
			if got[i] != want[i] {
				t.Fatalf("seed %d, step %d:\n   with short cuts: %s\nwithout short cuts: %s", seed, i, got[i], want[i])
			}
		}
	}
}

func anyOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// A history is two QPs on a bad link, and all that could be seen of them.
type history struct {
	*sim.Network
	t       *testing.T
	ends    [2]*sim.Endpoint
	regions [2]*sim.Region
	lines   []string
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{Network: sim.New(seed), t: t}
	h.Tap = func(from *sim.Endpoint, p *wire.Packet) bool {
		headers := *p
		headers.Payload = nil
		h.notef("QP %d sends %v with CRC %x", from.QPN, headers, crc32.ChecksumIEEE(p.Payload))
		return true
	}
	for i := range h.ends {
		e := h.AddHost(sim.Link{
			Delay: 5 * time.Microsecond, Rate: 25e9, MaxLate: 200 * time.Microsecond,
			Loss: anyOf(h.Rand, 0, 0, 0.02, 0.15), Duplicate: anyOf(h.Rand, 0, 0.03), Reorder: anyOf(h.Rand, 0, 0.05),
		}).NewEndpoint(ib.RC, func(c *transport.Config) {
			c.Recovery, c.SignalAll = anyOf(h.Rand, nil, transport.NewPool(64)), h.Rand.IntN(4) == 0
		})
		e.Sends.OnCompletion = func(c transport.Completion) { h.notef("%v after %d", c, e.Sends.Retired) }
		e.Receives.OnCompletion = e.Sends.OnCompletion
		h.ends[i], h.regions[i] = e, e.Memory.Register(make([]byte, 4096))
		for at := range h.regions[i].Bytes {
			h.regions[i].Bytes[at] = byte(h.Rand.Uint32())
		}
	}
	return h
}

func (h *history) notef(format string, args ...any) {
	h.lines = append(h.lines, fmt.Sprint(h.Now(), " ")+fmt.Sprintf(format, args...))
}

func (h *history) record(run func(*history)) []string {
	h.connect()
	run(h)
	h.Run(50 * time.Millisecond)
	for i, e := range h.ends {
		h.notef("end: %v %v %d %x %v", e.Counters(), e.Events, e.Sends.Retired, crc32.ChecksumIEEE(h.regions[i].Bytes), e.Snapshot())
	}
	return h.lines
}

func (h *history) connect() {
	attr := sim.DefaultAttr()
	attr.MTU, attr.SendPSN, attr.MinRNRTimer, attr.Timeout = 256, ib.Mask24-ib.PSN(h.Rand.IntN(500)), 1, 6
	for _, e := range h.ends {
		h.notef("reset: %v", e.Modify(&transport.Attr{}, ib.AttrState))
	}
	if err := sim.Connect(h.ends[0], h.ends[1], attr); err != nil {
		h.t.Fatal(err)
	}
}

// post gives a request to one end, and any receive that it needs to the other, perhaps late.
func (h *history) post(from int, id uint64, r transport.SendRequest) {
	if r.ID = id; r.Op != ib.OpWrite {
		h.After(anyOf(h.Rand, 0, 50*time.Microsecond), func() {
			h.ends[1-from].PostReceive(transport.ReceiveRequest{ID: id, SGEs: []ib.SGE{h.regions[1-from].SGE}})
		})
	}
	h.ends[from].PostSend(r)
}

// runBursts fills windows and meets the throttle.
func (h *history) runBursts() {
	for id := range uint64(400) {
		i := anyOf(h.Rand, 0, 0, 0, 1)
		if h.Rand.IntN(20) == 0 {
			h.ends[i].Throttle(h.Rand.IntN(3) == 0)
			h.Run(anyOf(h.Rand, time.Microsecond, 30*time.Microsecond, 300*time.Microsecond))
		}
		h.post(i, id, randomRequest(h.Rand, h.regions[i], h.regions[1-i]))
	}
}

// runTroubled has SQD, resets, revoked keys, atomics and local requests.
func (h *history) runTroubled() {
	for id := range uint64(400) {
		i := anyOf(h.Rand, 0, 0, 0, 1)
		e, local, remote := h.ends[i], h.regions[i], h.regions[1-i]
		r := randomRequest(h.Rand, local, remote)
		switch odd := h.Rand.IntN(200); {
		case odd < 4:
			h.notef("SQD: %v", e.Modify(&transport.Attr{State: ib.StateSQD, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained))
		case odd < 24:
			h.notef("RTS: %v", e.Modify(&transport.Attr{State: ib.StateRTS}, ib.AttrState))
		case odd == 24, e.State == ib.StateError:
			h.connect()
		case odd == 25:
			e.Memory.Revoke(local.Key)
			h.After(20*time.Microsecond, func() { e.Memory.Add(local) })
		case odd < 32:
			r.Op, r.Flags, r.SGEs, r.RemoteAddr = ib.OpFetchAdd, 0, []ib.SGE{local.Part(0, 8)}, remote.Addr&^7+8
		case odd < 38:
			window := e.Memory.Register(make([]byte, 8))
			window.Window = true
			r.Op, r.RKey = ib.OpLocalInvalidate, window.Key
		}
		h.post(i, id, r)
		h.Run(anyOf(h.Rand, 0, 0, time.Microsecond, 5*time.Microsecond, 40*time.Microsecond))
		h.notef("%v %v %v", e.Busy(), e.Deadline(), e.InFlight())
	}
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
