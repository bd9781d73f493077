package abi

import (
	"math/bits"
	"sync/atomic"
)

// WorkerStatus is what a worker tells all clients, who map one for each worker, read-only.
type WorkerStatus struct {
	Asleep atomic.Uint32 // 1 while it does not look at doorbells.
	CPU    atomic.Uint32 // Where it last ran, plus one.
	_      [56]byte
}

// A Doorbell is how one client tells one worker which QPs have new work: a set of doorbell
// numbers, as a bitmap with two levels of summary above it.
//
// After publishing a send queue's tail, the client adds the QP's number with Ring. If that returns
// true and the worker is asleep or has parked this doorbell, it swaps 1 into Kicked, and if that
// held 0, writes to the worker's eventfd. Receives need this only on a QP in the error state.
type Doorbell struct {
	Top    atomic.Uint64
	CPU    atomic.Uint32 // Where the client last posted or polled, plus one.
	Kicked atomic.Uint32 // Cleared by the worker when it has noticed the eventfd.
	Parked atomic.Uint32 // Set by the worker while it does not watch this doorbell.
	_      [44]byte
	Middle [MaxQPs >> 12]atomic.Uint64
	Leaves [MaxQPs >> 6]atomic.Uint64
}

// The sizes of the structures above.
const (
	WorkerStatusSize = 64
	DoorbellSize     = 64 + MaxQPs>>9 + MaxQPs>>3
)

// Ring adds a number to the set, and reports whether it was missing.
func (d *Doorbell) Ring(n uint32) bool {
	leaf, bit := &d.Leaves[n>>6], uint64(1)<<(n&63)
	if leaf.Load()&bit != 0 {
		return false
	}
	leaf.Or(bit)
	d.Middle[n>>12].Or(1 << (n >> 6 & 63))
	d.Top.Or(1 << (n >> 12))
	return true
}

// Drain empties the set into a list. It ends whatever the client writes meanwhile. It stops
// at the first leaf without a number below limit, so that made-up numbers cost the worker nothing.
func (d *Doorbell) Drain(list []uint32, limit uint32) []uint32 {
	for top := d.Top.Swap(0) & (1<<len(d.Middle) - 1); top != 0; top &= top - 1 {
		i := bits.TrailingZeros64(top)
		for middle := d.Middle[i].Swap(0); middle != 0; middle &= middle - 1 {
			j := i<<6 | bits.TrailingZeros64(middle)
			if uint32(j<<6) >= limit {
				return list
			}
			for leaf := d.Leaves[j].Swap(0); leaf != 0; leaf &= leaf - 1 {
				list = append(list, uint32(j<<6|bits.TrailingZeros64(leaf)))
			}
		}
	}
	return list
}
