package framing

import (
	"encoding/binary"

	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/wire"
)

// An arrival is the train that is being put together from received frames.
type arrival struct {
	link.Train
	packets [link.MaxTrain]wire.Packet
}

// Open passes on the trains in up to [link.MaxTrain] frames from a network, and counts the frames that
// it refuses. It cuts any padding off the frames in the list.
func (f *Framer) Open(frames [][]byte, deliver func(*link.Train)) {
	if f.mirror != nil {
		for _, frame := range frames {
			f.mirror(frame)
		}
	}
	for len(frames) > 0 {
		frames = frames[f.openTrain(frames, true, deliver):]
	}
}

// OpenInternal is Open for frames from an internal [Queue].
func (f *Framer) OpenInternal(frames [][]byte, deliver func(*link.Train)) {
	for len(frames) > 0 {
		frames = frames[f.openTrain(frames, false, deliver):]
	}
}

// openTrain delivers the train that the frames begin with, or refuses the first frame. It returns how
// many frames it has used.
func (f *Framer) openTrain(frames [][]byte, withICRC bool, deliver func(*link.Train)) int {
	t, e := &f.arrival, &f.arrival.Envelope
	if !e.Split(frames[0]) {
		f.malformed.Add(1)
		return 1
	}
	n := t.gather(frames)
	if n == 0 && (!withICRC || e.Open(frames[0]) == nil) {
		f.malformed.Add(1)
		return 1
	}
	if n > 0 && withICRC {
		n = icrc.Check(frames[:n], offset(frames[0], e.IP), len(e.IP))
	}
	if n == 0 {
		f.wrongICRC.Add(1)
		return 1
	}
	t.Packets, t.Bytes = t.packets[:n], 0
	for _, frame := range frames[:n] {
		t.Bytes += len(frame)
	}
	deliver(&t.Train)
	return n
}

// gather decodes the frames that belong with the first, whose envelope is the train's, and returns
// their number.
func (t *arrival) gather(frames [][]byte) int {
	first, e := &t.packets[0], &t.Envelope
	if !first.Decode(e.Packet) {
		return 0
	}
	frames[0] = trim(frames[0], e.Packet)
	if first.Opcode.Service() == wire.UD {
		return 1
	}
	ipStart, start := offset(frames[0], e.IP), offset(frames[0], e.Packet)
	var next wire.Envelope
	for n := 0; ; {
		n += wire.DecodeAlike(t.packets[n:], frames[n:], start)
		if n == len(frames) {
			return n
		}
		p := &t.packets[n]
		if !next.Split(frames[n]) || offset(frames[n], next.IP) != ipStart || !sameFlow(e.IP, next.IP) ||
			!p.Decode(next.Packet) || p.DestQP != first.DestQP || p.Opcode.Service() != first.Opcode.Service() {
			return n
		}
		frames[n] = trim(frames[n], next.Packet)
	}
}

// sameFlow reports whether two IP headers have the same version, traffic class and addresses.
func sameFlow(a, b []byte) bool {
	switch ne := binary.NativeEndian; {
	case ne.Uint16(a) != ne.Uint16(b):
		return false
	case len(a) == ipv4Size:
		return ne.Uint64(a[12:]) == ne.Uint64(b[12:])
	}
	return [32]byte(a[8:]) == [32]byte(b[8:])
}

// offset returns where a part of a frame starts.
func offset(frame, part []byte) int { return cap(frame) - cap(part) }

// trim cuts a frame off after the ICRC of its packet.
func trim(frame, packet []byte) []byte { return frame[:offset(frame, packet)+len(packet)+icrc.Size] }
