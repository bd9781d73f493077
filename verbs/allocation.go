package verbs

import (
	"cmp"
	"slices"
	"sync"

	"github.com/rxed/rxed/internal/abi"
)

// An allocation is the memory of an AllocMR. It stays mapped until that region is closed, and
// with it every region that RegisterMR has made of its bytes, on any device.
type allocation struct {
	bytes   []byte
	regions int // The table's lock guards it.
}

// An allocationTable finds allocations by address.
type allocationTable struct {
	mu     sync.Mutex
	sorted []*allocation
}

var allocations allocationTable

// search returns the index of the first allocation that ends after the start of b.
func (t *allocationTable) search(b []byte) int {
	i, _ := slices.BinarySearchFunc(t.sorted, abi.AddressOf(b), func(a *allocation, addr uint64) int {
		return cmp.Compare(abi.AddressOf(a.bytes)+uint64(len(a.bytes))-1, addr)
	})
	return i
}

// add takes over a mapping, for one region.
func (t *allocationTable) add(mapping []byte) *allocation {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := &allocation{bytes: mapping, regions: 1}
	t.sorted = slices.Insert(t.sorted, t.search(mapping), a)
	return a
}

// hold returns the allocation that b is part of, for one more region, or nil if there is none.
func (t *allocationTable) hold(b []byte) *allocation {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := t.search(b)
	if i == len(t.sorted) || abi.AddressOf(t.sorted[i].bytes) > abi.AddressOf(b) {
		return nil
	}
	t.sorted[i].regions++
	return t.sorted[i]
}

// release undoes add or hold. The allocation may be nil.
func (t *allocationTable) release(a *allocation) {
	if a == nil {
		return
	}
	t.mu.Lock()
	a.regions--
	unused := a.regions == 0
	if unused {
		i := t.search(a.bytes)
		t.sorted = slices.Delete(t.sorted, i, i+1)
	}
	t.mu.Unlock()
	if unused {
		closedRegions.add(a.bytes, quarantineBytes())
	}
}
