package framing

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A ring is an outlet with room for a number of frames, which it keeps.
type ring struct {
	room   int
	frames [][]byte
}

func (r *ring) Reserve(frames [][]byte, sizes []int) int {
	n := min(len(sizes), r.room)
	for i := range n {
		frames[i] = make([]byte, sizes[i])
	}
	r.room, r.frames = r.room-n, append(r.frames, frames[:n]...)
	return n
}

func (*ring) Commit()     {}
func (*ring) Flush() bool { return false }

// randomTrain returns packets that mostly differ from the one before in one field.
func randomTrain(random *rand.Rand) []wire.Packet {
	train := make([]wire.Packet, 1+random.IntN(link.MaxTrain))
	p := wire.Packet{Opcode: wire.WriteOnly, PKey: wire.DefaultPKey, DestQP: 5}
	size := 64
	for i := range train {
		switch random.IntN(16) {
		case 0:
			p.Opcode = []wire.Opcode{wire.WriteOnly, wire.SendMiddle, wire.SendOnlyImm, wire.WriteOnly.On(wire.XRC)}[random.IntN(4)]
		case 1:
			size = random.IntN(300)
		case 2:
			p.Solicited = !p.Solicited
		case 3:
			p.PKey ^= 0x8000
		}
		p.PSN, p.AckReq, p.Addr, p.RKey, p.Imm = p.PSN.Add(1), random.IntN(2) == 0, random.Uint64(), ib.Key(random.Uint32()), random.Uint32()
		p.Payload = bytes.Repeat([]byte{byte(i)}, size)
		train[i] = p
	}
	return train
}

// single frames one packet without any of the short cuts for trains.
func single(route wire.Route, p *wire.Packet) []byte {
	frame := make([]byte, link.MaxFrame)
	payload, size := p.Encode(frame[route.Size():], len(p.Payload))
	copy(payload, p.Payload)
	return frame[:route.Seal(frame, size)]
}

func TestATrainIsFramedAndOpenedAsItsPacketsWouldBe(t *testing.T) {
	const seed = 1
	random, f := rand.New(rand.NewPCG(seed, 0)), New(func() *link.State { return &link.State{Up: true} })
	v4, v6 := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	for round := range 400 {
		flow := []wire.Path{{Src: v4, Dst: v4.Next()}, {Src: v6, Dst: v6.Next()}}[round%2]
		flow.VLAN = uint16(round / 2 % 2)
		path, train := &link.Path{Route: wire.NewRoute(flow), Hop: link.FixedHop{}}, randomTrain(random)
		out := &ring{room: random.IntN(2 * link.MaxTrain)}
		q := &Queue{Outlet: out}
		f.Send(q, path, train)
		out.room = link.MaxTrain
		q.Flush()

		var want, opened [][]byte
		for i := range train {
			want = append(want, single(path.Route, &train[i]))
		}
		if !slices.EqualFunc(out.frames, want, bytes.Equal) {
			t.Fatalf("seed %d, round %d: the frames differ from those of single packets", seed, round)
		}
		spoiled := random.IntN(len(train))
		out.frames[spoiled][len(out.frames[spoiled])-1]++
		f.Open(out.frames, func(t *link.Train) {
			for i := range t.Packets {
				opened = append(opened, single(path.Route, &t.Packets[i]))
			}
		})
		if !slices.EqualFunc(opened, slices.Delete(want, spoiled, spoiled+1), bytes.Equal) || f.wrongICRC.Load() != uint64(round+1) {
			t.Fatalf("seed %d, round %d: other packets were opened than all but the spoiled one", seed, round)
		}
	}
}

func TestALastingBacklogDoesNotFillTheQueue(t *testing.T) {
	f, out := New(func() *link.State { return &link.State{Up: true} }), &ring{}
	src := netip.MustParseAddr("192.0.2.1")
	path, q := &link.Path{Route: wire.NewRoute(wire.Path{Src: src, Dst: src.Next()}), Hop: link.FixedHop{}}, &Queue{Outlet: out}
	train := []wire.Packet{{Opcode: wire.SendOnly, Payload: make([]byte, 4096)}}
	f.Send(q, path, train)
	for i := range 2 * maxWaiting / 4096 {
		train[0].PSN = ib.PSN(i + 1)
		f.Send(q, path, train)
		out.room, out.frames = 1, nil
		q.Flush()
		train[0].PSN = ib.PSN(i)
		if !q.Blocked() || !bytes.Equal(out.frames[0], single(path.Route, &train[0])) {
			t.Fatalf("frame %d or the one behind it is lost", i)
		}
	}
}
