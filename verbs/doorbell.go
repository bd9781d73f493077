package verbs

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
)

// doorbells are how a client gets the attention of the workers. They are used only under the lock
// of an open queue, which is what keeps them mapped.
type doorbells struct {
	status   []abi.WorkerStatus
	bells    []abi.Doorbell
	kicks    []int
	mappings [2][]byte
	cpu      atomic.Uint32 // What the bells say.
}

// open takes over the descriptors: the status, the bells, and an eventfd for each worker.
func (d *doorbells) open(workers int, fds []int) (err error) {
	defer abi.CloseAll(fds[:2]...)
	d.kicks = fds[2:]
	if d.mappings[0], err = unix.Mmap(fds[0], 0, workers*abi.WorkerStatusSize, unix.PROT_READ, unix.MAP_SHARED); err == nil {
		d.mappings[1], err = abi.Map(fds[1], workers*abi.DoorbellSize)
	}
	if err != nil {
		d.close()
		return fmt.Errorf("map the doorbells: %w", err)
	}
	d.status = abi.ArrayAt[abi.WorkerStatus](d.mappings[0], workers)
	d.bells = abi.ArrayAt[abi.Doorbell](d.mappings[1], workers)
	return nil
}

func (d *doorbells) close() {
	abi.Unmap(d.mappings[0])
	abi.Unmap(d.mappings[1])
	abi.CloseAll(d.kicks...)
}

// ring tells a worker that a QP has new work, and wakes it if it would not see that.
func (d *Device) ring(worker int, number uint32) {
	bell := &d.bells.bells[worker]
	switch news := bell.Ring(number); {
	case d.engine != nil:
		// A goroutine that sleeps on a CQ would get its answer only when the caller's lease ends.
		if d.engine.Drive(); d.sleepers.Load() > 0 {
			d.engine.Rest()
		}
	case news:
		d.bells.locate()
		if d.bells.status[worker].Asleep.Load()|bell.Parked.Load() != 0 && bell.Kicked.Swap(1) == 0 {
			one := [8]byte{1}
			_, _ = unix.Write(d.bells.kicks[worker], one[:]) // An eventfd takes 2^64 of these.
		}
	}
}

// locate tells the workers which CPU the caller is on, and returns it.
func (d *doorbells) locate() uint32 {
	id := uint32(cpu.Current())
	if d.cpu.Load() != id {
		d.cpu.Store(id)
		for i := range d.bells {
			d.bells[i].CPU.Store(id)
		}
	}
	return id
}

// giveWay follows an empty poll. It lets the device run if that needs the caller's thread or
// core, and reports whether it did.
func (d *Device) giveWay() bool {
	if d.engine != nil {
		d.engine.Drive()
		return true
	}
	id := d.bells.locate()
	for i := range d.bells.status {
		if d.bells.status[i].CPU.Load() == id {
			cpu.Yield()
			return true
		}
	}
	return false
}
