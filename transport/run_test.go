package transport_test

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/fakenic"
	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

func TestRunsDoWhatSinglePacketsDoInBursts(t *testing.T) { compareWays(t, (*history).runBursts) }

func TestRunsDoWhatSinglePacketsDoAcrossStates(t *testing.T) { compareWays(t, (*history).runTroubled) }

func compareWays(t *testing.T, run func(*history)) {
	if testhost.Race() {
		t.Skip("the race detector makes this slow, and has nothing to find")
	}
	t.Parallel()
	longest := 0
	for seed := range uint64(100) {
		inRuns, singly := newHistory(t, seed, true), newHistory(t, seed, false)
		got, want := inRuns.record(run), singly.record(run)
		for i := range min(len(got), len(want)) { // The last line of either has no match in the middle.
			if got[i] != want[i] {
				t.Fatalf("seed %d, step %d:\nin runs: %s\n singly: %s", seed, i, got[i], want[i])
			}
		}
		longest = max(longest, inRuns.longestRun)
	}
	if longest < 16 {
		t.Errorf("no run had more than %d packets", longest)
	}
}

func anyOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// A history is two QPs on a bad link, and all that could be seen of them.
//
// Requests and responses take turns run by run, so the link carries the requests of each moment before
// its responses. For the same reason only the first QP's requests can be faulty, and only they fetch.
type history struct {
	sim.Clock
	Rand    *rand.Rand
	t       *testing.T
	ends    [2]*fakenic.Endpoint
	regions [2]*fakenic.Region
	lines   []string

	loss, duplicate, reorder float64
	pumpAt                   transport.Time

	runSizes   *rand.Rand // Nil if packets go singly.
	longestRun int
	run        [64]wire.Packet
	staging    [64 * transport.MaxPacket]byte
	encoded    [transport.MaxPacket]byte
}

func newHistory(t *testing.T, seed uint64, inRuns bool) *history {
	h := &history{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, pumpAt: transport.Never}
	if inRuns {
		h.runSizes = rand.New(rand.NewPCG(seed, 1))
	}
	h.loss, h.duplicate, h.reorder = anyOf(h.Rand, 0, 0, 0.02, 0.15), anyOf(h.Rand, 0, 0.03), anyOf(h.Rand, 0, 0.05)
	typ := anyOf(h.Rand, ib.RC, ib.RC, ib.RC, ib.UC)
	for i := range h.ends {
		e := fakenic.NewEndpoint(typ, ib.QPN(2+i), new(fakenic.Memory), func(c *transport.Config) {
			c.Recovery, c.SignalAll = anyOf(h.Rand, nil, transport.NewPool(64)), h.Rand.IntN(4) == 0
		})
		e.Sends.OnCompletion = func(c transport.Completion) { h.notef("%v after %d", c, e.Sends.Retired) }
		e.Receives.OnCompletion = e.Sends.OnCompletion
		h.ends[i], h.regions[i] = e, e.Memory.Register(make([]byte, 8192))
		for at := range h.regions[i].Bytes {
			h.regions[i].Bytes[at] = byte(h.Rand.Uint32())
		}
	}
	return h
}

// pump runs the timers of both QPs and sends all that they have.
func (h *history) pump() {
	due := transport.Never
	for i, e := range h.ends {
		e.Expire(h.Now())
		if e.ACKDeadline() <= h.Now() {
			e.ReleaseACK()
		}
		h.carry(h.drain(e), h.ends[1-i])
		due = min(due, e.Deadline(), e.ACKDeadline())
	}
	if due < h.pumpAt || h.pumpAt <= h.Now() {
		h.pumpAt = due
		h.At(due, h.pump)
	}
}

// drain returns a QP's packets as a receiver would decode them.
func (h *history) drain(e *fakenic.Endpoint) []wire.Packet {
	var requests, responses []wire.Packet
	keep := func(b []byte) {
		var p wire.Packet
		if !p.Decode(slices.Clone(b)) {
			h.t.Fatalf("QP %d sent a malformed packet", e.QPN)
		}
		if p.Opcode.Is(wire.Response) {
			responses = append(responses, p)
		} else {
			requests = append(requests, p)
		}
	}
	b := &h.encoded
	for more := true; more; {
		if h.runSizes == nil {
			size := e.Transmit(h.Now(), b[:])
			more = size > 0
			if more {
				keep(b[:size])
			}
			continue
		}
		room := 1 + h.runSizes.IntN(len(h.run))
		n := e.TransmitRun(h.Now(), h.run[:room], h.staging[:])
		more, h.longestRun = n == room, max(h.longestRun, n)
		for _, p := range h.run[:n] {
			payload, size := p.Encode(b[:], len(p.Payload))
			copy(payload, p.Payload)
			keep(b[:size])
		}
	}
	return append(requests, responses...)
}

// carry delivers packets 5 us later, but for those that the link loses or delays.
func (h *history) carry(packets []wire.Packet, to *fakenic.Endpoint) {
	var onTime []wire.Packet
	for _, p := range packets {
		h.notePacket(to.QPN, &p)
		lost, duplicated, late := h.Rand.Float64() < h.loss, h.Rand.Float64() < h.duplicate, h.Rand.Float64() < h.reorder
		if duplicated || late && !lost {
			h.After(time.Duration(h.Rand.IntN(200))*time.Microsecond, func() { h.deliver([]wire.Packet{p}, to) })
		}
		if !lost && !late {
			onTime = append(onTime, p)
		}
	}
	if len(onTime) > 0 {
		h.After(5*time.Microsecond, func() { h.deliver(onTime, to) })
	}
}

func (h *history) deliver(packets []wire.Packet, to *fakenic.Endpoint) {
	for len(packets) > 0 {
		n := 1
		if h.runSizes == nil {
			to.Handle(h.Now(), new(wire.Envelope), &packets[0])
		} else {
			n += h.runSizes.IntN(len(packets))
			to.HandleRun(h.Now(), new(wire.Envelope), packets[:n])
		}
		packets = packets[n:]
	}
	h.pump()
}

// pass lets time pass.
func (h *history) pass(d time.Duration) {
	h.pump()
	h.Run(d)
}

func (h *history) notef(format string, args ...any) {
	line := strconv.AppendInt(nil, int64(h.Now()), 10)
	h.lines = append(h.lines, string(fmt.Appendf(append(line, ' '), format, args...)))
}

// notePacket shows the headers in hex, which is far faster than field by field.
func (h *history) notePacket(to ib.QPN, p *wire.Packet) {
	p.Encode(h.encoded[:], len(p.Payload))
	h.notef("QP %d is sent %x and %d bytes with CRC %x", to, h.encoded[:p.Opcode.HeaderSize()], len(p.Payload), crc32.ChecksumIEEE(p.Payload))
}

func (h *history) record(run func(*history)) []string {
	h.connect()
	run(h)
	h.pass(50 * time.Millisecond)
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
	if err := fakenic.Connect(h.ends[0], h.ends[1], attr); err != nil {
		h.t.Fatal(err)
	}
}

// post gives a request to one end, and any receive that it needs to the other, perhaps late.
func (h *history) post(from int, id uint64, r transport.SendRequest) {
	r.ID = id
	if r.Op != ib.OpWrite {
		h.After(anyOf(h.Rand, 0, 50*time.Microsecond), func() {
			h.ends[1-from].PostReceive(transport.ReceiveRequest{ID: id, SGEs: []ib.SGE{h.regions[1-from].Part(0, 700), h.regions[1-from].Part(1000, 7000)}})
		})
	}
	h.ends[from].PostSend(r)
}

// runBursts fills windows and meets the throttle.
func (h *history) runBursts() {
	for id := range uint64(400) {
		i := anyOf(h.Rand, 0, 0, 0, 1)
		if h.Rand.IntN(20) == 0 {
			h.ends[i].Limit(anyOf(h.Rand, 0, 5, 40, math.MaxInt, math.MaxInt))
			h.pass(anyOf(h.Rand, time.Microsecond, 30*time.Microsecond, 300*time.Microsecond))
		}
		h.post(i, id, randomRequest(h.Rand, h.regions[i], h.regions[1-i], i == 0))
	}
}

// runTroubled has SQD, resets, revoked keys, atomics and local requests.
func (h *history) runTroubled() {
	for id := range uint64(400) {
		i := anyOf(h.Rand, 0, 0, 0, 1)
		e, local, remote := h.ends[i], h.regions[i], h.regions[1-i]
		r := randomRequest(h.Rand, local, remote, i == 0)
		switch odd := h.Rand.IntN(200); {
		case odd < 4:
			h.notef("SQD: %v", e.Modify(&transport.Attr{State: ib.StateSQD, NotifyDrained: true}, ib.AttrState|ib.AttrNotifyDrained))
		case odd < 24:
			h.notef("RTS: %v", e.Modify(&transport.Attr{State: ib.StateRTS}, ib.AttrState))
		case odd == 24, e.State == ib.StateError:
			h.connect()
		case i != 0:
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
		h.pass(anyOf(h.Rand, 0, 0, time.Microsecond, 5*time.Microsecond, 40*time.Microsecond))
		h.notef("%v %v %v", e.Busy(), e.Deadline(), e.InFlight())
	}
}

func randomRequest(random *rand.Rand, local, remote *fakenic.Region, faulty bool) transport.SendRequest {
	size := anyOf(random, 0, 1, 7, 64, 64, 64, 255, 256, 257, 1024, 5000)
	r := transport.SendRequest{
		Op:    anyOf(random, ib.OpWrite, ib.OpWrite, ib.OpWrite, ib.OpWrite, ib.OpWriteImm, ib.OpSend, ib.OpSendImm, ib.OpRead),
		Flags: anyOf(random, 0, 0, 0, ib.SendSignaled, ib.SendSolicited, ib.SendFence),
		SGEs:  []ib.SGE{local.Part(random.IntN(3000), size)},
		Imm:   random.Uint32(), RKey: remote.Key, RemoteAddr: remote.Addr + random.Uint64N(3000),
	}
	if !faulty && r.Op == ib.OpRead {
		r.Op = ib.OpSend
	}
	switch odd := random.IntN(2000); {
	case odd < 3 && !faulty:
	case odd == 0:
		r.RKey++
	case odd == 1:
		r.SGEs[0].Key++
	case odd == 2:
		r.Malformed = true
	case odd < 100:
		r.SGEs = append(r.SGEs, local.Part(0, 305))
	case odd < 400 && r.Op != ib.OpRead:
		r.Flags, r.SGEs, r.Inline = r.Flags|ib.SendInline, nil, local.Bytes[:size]
	}
	return r
}
