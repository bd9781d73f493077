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
	// A stream goes lean after a run of chunks without a backlog, which grows each time that proves wrong.
	minSettleRun, maxSettleRun = 1 << 12, 1 << 24
)

// A fillRing gives empty chunks to the kernel, for all receivers of a queue.
type fillRing struct {
	sync.Mutex
	ring[uint64]

	shrinks   bool // It may go lean. Its one receiver then needs no lock.
	settleRun int
	received  int // Chunks received since the last restore, up to settleRun.
	parked    []uint64
}

// allowLean is for a ring that has one receiver, and no driver that keeps chunks posted.
func (f *fillRing) allowLean(chunks int) {
	f.shrinks, f.settleRun, f.parked = true, minSettleRun, make([]uint64, 0, chunks)
}

func (f *fillRing) lean() bool { return f.shrinks && f.received == f.settleRun }

// note takes the number of chunks that a receiver has used, and of those that it found waiting.
func (f *fillRing) note(used, backlog uint32) {
	if backlog < tightChunks {
		f.received = min(f.received+int(used), f.settleRun)
		return
	}
	if f.lean() {
		f.settleRun = min(16*f.settleRun, maxSettleRun)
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
	f.received = 0
	if len(f.parked) == 0 {
		return
	}
	slices.Sort(f.parked)
	for _, chunk := range f.parked {
		f.push(chunk)
	}
	f.parked = f.parked[:0]
	f.publish()
}
