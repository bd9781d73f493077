package xdp

import (
	"bytes"
	"math"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// fakeRing returns a ring in plain memory, whose indices are about to wrap.
func fakeRing[T slot]() ring[T] {
	r := ring[T]{
		producer: new(atomic.Uint32), consumer: new(atomic.Uint32), flags: new(atomic.Uint32),
		slots: make([]T, 8), head: math.MaxUint32,
	}
	r.publish()
	r.release()
	return r
}

func fakeReceiver() *Receiver {
	return &Receiver{
		ring: fakeRing[unix.XDPDesc](), fill: &fillRing{ring: fakeRing[uint64]()},
		memory: make([]byte, 8*chunkSize), scratch: make([]byte, 5000),
	}
}

// arrive does the kernel's part for one buffer.
func (r *Receiver) arrive(chunk uint64, data []byte, options uint32) {
	address := chunk*chunkSize + unix.XDP_PACKET_HEADROOM
	copy(r.memory[address:], data)
	*r.ring.at(r.ring.producer.Add(1) - 1) = unix.XDPDesc{Addr: address, Len: uint32(len(data)), Options: options}
}

func pattern(seed, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(seed + i + i/251)
	}
	return b
}

func TestFrameWaitsForItsLastPart(t *testing.T) {
	for name, second := range map[string]uint64{"adjacent": 3, "scattered": 1} {
		r, want := fakeReceiver(), pattern(1, 4200)
		r.arrive(2, want[:chunkPayload], unix.XDP_PKT_CONTD)
		if n := r.Receive(8, func([]byte) {}); n != 0 || r.fill.producer.Load() != math.MaxUint32 {
			t.Fatalf("%s: half a frame was consumed", name)
		}
		r.arrive(second, want[chunkPayload:], 0)
		var got []byte
		if n := r.Receive(8, func(f []byte) { got = bytes.Clone(f) }); n != 1 || !bytes.Equal(got, want) {
			t.Errorf("%s: got %d frames, the last of %d bytes, and not the one that was sent", name, n, len(got))
		}
		if *r.fill.at(math.MaxUint32) != 2*chunkSize || *r.fill.at(0) != second*chunkSize || r.fill.producer.Load() != 1 {
			t.Errorf("%s: the fill ring holds %v", name, r.fill.slots)
		}
	}
}

func TestLongFrameIsCountedAndRecycled(t *testing.T) {
	r := fakeReceiver()
	r.arrive(0, pattern(0, chunkPayload), unix.XDP_PKT_CONTD)
	r.arrive(1, pattern(0, chunkPayload), 0)
	r.arrive(2, pattern(0, 60), 0)
	r.arrive(3, pattern(0, 61), 0)
	length := 0
	if n := r.Receive(1, func(f []byte) { length = len(f) }); n != 1 || length != 60 {
		t.Errorf("got %d frames, the last of %d bytes; want one of 60", n, length)
	}
	if r.tooLong.Load() != 1 || r.fill.producer.Load() != 2 || !r.Ready() {
		t.Errorf("%d too long, fill ring at %d, ready %t", r.tooLong.Load(), r.fill.producer.Load(), r.Ready())
	}
}
