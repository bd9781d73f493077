package xdp

import (
	"testing"

	"golang.org/x/sys/unix"
)

const plenty = 2048 // Chunks.

func leanReceiver() *Receiver {
	r := fakeReceiver()
	r.ring.slots, r.fill.slots = make([]unix.XDPDesc, plenty), make([]uint64, plenty)
	r.memory = make([]byte, plenty*chunkSize)
	r.fill.allowLean(plenty)
	for chunk := range uint64(plenty) {
		r.fill.push(chunk * chunkSize)
	}
	r.fill.publish()
	return r
}

// stream does the kernel's part for bursts of frames, each of which is received before the next.
// It returns how many different chunks they came in, and how many frames found none.
func (r *Receiver) stream(bursts, size int) (chunks, dropped int) {
	used := map[uint64]bool{}
	for range bursts {
		for range size {
			if r.fill.consumer.Load() == r.fill.producer.Load() {
				dropped++
				continue
			}
			chunk := *r.fill.at(r.fill.consumer.Add(1) - 1) / chunkSize
			used[chunk] = true
			r.arrive(chunk, []byte{1}, 0)
		}
		for r.Ready() {
			r.Receive(32, func([]byte) {})
		}
	}
	return len(used), dropped
}

func (r *Receiver) expectStream(t *testing.T, when string, bursts, size, wantChunks, wantDropped int) {
	t.Helper()
	if chunks, dropped := r.stream(bursts, size); chunks != wantChunks || dropped != wantDropped {
		t.Errorf("%s: %d chunks were used and %d frames dropped, want %d and %d", when, chunks, dropped, wantChunks, wantDropped)
	}
}

func TestCalmStreamUsesFewChunksUntilWidened(t *testing.T) {
	r := leanReceiver()
	r.expectStream(t, "at first", 100, 100, plenty, 0)
	r.expectStream(t, "in a calm stream", 20, 512, leanChunks, 0)
	r.Widen()
	r.expectStream(t, "once widened", 1, plenty, plenty, 0)
}

func TestLongBacklogBringsAllChunksBackForLonger(t *testing.T) {
	r := leanReceiver()
	r.stream(100, 100)
	r.expectStream(t, "in the first long burst", 1, 1000, leanChunks, 1000-leanChunks)
	r.expectStream(t, "in the next ones", 10, plenty, plenty, 0)
	r.stream(100, 100)
	r.expectStream(t, "after a calm as long as the first", 1, plenty, plenty, 0)
	r.stream(1000, 100)
	r.expectStream(t, "after a much longer one", 100, 100, leanChunks, 0)
}
