package control

import (
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// Under a limit on its address space or data (ulimit -v, -d), the Go runtime dies when it cannot
// grow its heap or start a thread. It also never gives address space back. So clients' mappings and
// the heap that their objects take are rationed apart, and the rest stays the daemon's.

// These are generous estimates of the heap that something takes, with its unread events.
const (
	heapPerObject   = 1 << 10
	heapPerChannel  = 128 << 10 // Or per connection.
	heapPerCMID     = 16 << 10
	heapPerRequest  = 2 << 10  // For each place in a listener's backlog.
	heapPerQP       = 16 << 10 // With its row of a listing, but without its copies of send requests.
	maxHeapForSends = 1 << 20
)

// addressSpaceReserve is what a client's mapping must leave free: room for the heap to grow twice,
// and for two threads.
const addressSpaceReserve = 288 << 20

// heapFor estimates the heap of an object that shares so much memory with its client.
func heapFor(kind resource, memory int) int64 {
	switch kind {
	case resourceQPs:
		return heapPerQP + min(2*int64(memory), maxHeapForSends)
	case resourceCMIDs:
		return heapPerCMID
	case resourceChannels:
		return heapPerChannel
	default:
		return heapPerObject
	}
}

// wholePages returns the address space that a mapping takes.
func wholePages(size int) int64 {
	page := int64(os.Getpagesize())
	return (min(int64(size), math.MaxInt64-page) + page - 1) / page * page
}

// memoryScarcities rations what the limits leave now. The heap grows to twice what is in use.
func memoryScarcities() []scarcity {
	space, data := memoryLeft()
	return []scarcity{
		{resourceAddressSpace, "bytes of address space (queues and allocated regions)", "its limit on address space (ulimit -v)", space / 2},
		{resourceHeap, "bytes of rxed's heap (objects of all kinds)", "its limits on address space and data (ulimit -v, -d)", min(space/8, data/4)},
	}
}

// memoryLeft returns by how much the process's address space and its data may still grow.
func memoryLeft() (space, data int64) {
	space, data = softLimit(unix.RLIMIT_AS), softLimit(unix.RLIMIT_DATA)
	if min(space, data) == math.MaxInt64 {
		return space, data
	}
	var sizePages, dataPages, other int64
	if text, err := os.ReadFile("/proc/self/statm"); err == nil {
		_, _ = fmt.Sscan(string(text), &sizePages, &other, &other, &other, &other, &dataPages)
	}
	page := int64(os.Getpagesize())
	return max(0, space-sizePages*page), max(0, data-dataPages*page)
}

func softLimit(which int) int64 {
	limit := unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(which, &limit) // The arguments are valid.
	return int64(min(limit.Cur, math.MaxInt64))
}

// admitMapping covers what the rations cannot foresee: more threads, a limit that has been lowered,
// and the program around an embedded device.
func admitMapping(size int64) error {
	if size <= 0 {
		return nil
	}
	if space, _ := memoryLeft(); size > space-addressSpaceReserve {
		return abi.Refuse(unix.ENOMEM, "%d more bytes would leave rxed too little address space; free some queues or allocated regions, or raise its limit (ulimit -v)", size)
	}
	return nil
}
