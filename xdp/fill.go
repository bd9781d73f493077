package xdp

import (
	"slices"
	"sync"
)

const (
	// leanChunks is how many chunks circulate in a stream that the receiver keeps up with. That
	// many stay in the cache, and the kernel fills them faster.
	leanChunks = 640
	// tightChunks is the backlog that shows them to be too few.
	tightChunks = leanChunks - 64
	// A stream goes lean after a calm run of chunks, which grows each time that proves wrong.
	minCalmRun, maxCalmRun = 1 << 12, 1 << 24
)

// A fillRing gives empty chunks to the kernel, for all receivers of a queue.
type fillRing struct {
	sync.Mutex
	ring[uint64]

	shrinks bool // It may go lean. Its one receiver then needs no lock.
	calmRun int
	calm    int // Chunks received since the last restore, up to calmRun.
	parked  []uint64
}

// allowLean is for a ring that has one receiver, and no driver that keeps chunks posted.
func (f *fillRing) allowLean(chunks int) {
	f.shrinks, f.calmRun, f.parked = true, minCalmRun, make([]uint64, 0, chunks)
}

func (f *fillRing) lean() bool { return f.shrinks && f.calm == f.calmRun }

// note takes the number of chunks that a receiver has used, and of those that it found waiting.
func (f *fillRing) note(used, backlog uint32) {
	if backlog < tightChunks {
		f.calm = min(f.calm+int(used), f.calmRun)
		return
	}
	if f.lean() {
		f.calmRun = min(16*f.calmRun, maxCalmRun)
	}
	f.restore()
}

// give hands a chunk back, to the kernel or else to wait for restore.
func (f *fillRing) give(chunk uint64) {
	if chunk >= leanChunks*chunkSize && f.lean() {
		f.parked = append(f.parked, chunk)
	} else {
		f.push(chunk)
	}
}

// restore makes all chunks circulate, in an order that keeps the parts of a frame neighbours.
func (f *fillRing) restore() {
	if f.calm = 0; len(f.parked) == 0 {
		return
	}
	slices.Sort(f.parked)
	for _, chunk := range f.parked {
		f.push(chunk)
	}
	f.parked = f.parked[:0]
	f.publish()
}
