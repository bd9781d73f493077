package verbs_test

import (
	"bytes"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

// faults reports whether a write to the last byte faults.
func faults(b []byte) (faulted bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { faulted = recover() != nil }()
	b[len(b)-1] = 1
	return false
}

func TestAClosedRegionHasNoBytes(t *testing.T) {
	dev := rig.Loopback(t, 1).Open(t)
	pd := rig.Must(dev.AllocPD())(t)
	for _, withDevice := range []bool{false, true} {
		regions := []*verbs.MR{rig.Must(pd.AllocMR(8, 0))(t), rig.Must(pd.RegisterMR(make([]byte, 8), 0))(t)}
		for i, mr := range regions {
			if withDevice {
				rig.Check(t, dev.Close())
			} else {
				rig.Check(t, mr.Close())
			}
			if mr.Bytes() != nil {
				t.Errorf("region %d has bytes; closed with its device: %v", i, withDevice)
			}
		}
	}
}

func TestAStaleSliceFaults(t *testing.T) {
	const size = 3*4096 + 1
	d := rig.Loopback(t, 1)
	other := rig.Must(d.Open(t).AllocPD())(t)
	for _, withDevice := range []bool{false, true} {
		dev := d.Open(t)
		mr := rig.Must(rig.Must(dev.AllocPD())(t).AllocMR(size, 0))(t)
		stale := mr.Bytes()
		if withDevice {
			rig.Check(t, dev.Close())
		}
		rig.Check(t, mr.Close())
		for i := range 300 {
			next := rig.Must(other.AllocMR(size, 0))(t)
			if !faults(stale) || !faults(stale[:1]) {
				t.Fatalf("the slice is writable again after %d regions; closed with its device: %v", i, withDevice)
			}
			if i%10 != 0 {
				rig.Check(t, next.Close())
			}
		}
		rig.Refused(t, rig.Err(other.RegisterMR(stale, 0)), syscall.EFAULT)
	}
}

func TestAClosedRegionsMemoryIsFreed(t *testing.T) {
	mapped := func() int { return bytes.Count(rig.Must(os.ReadFile("/proc/self/maps"))(t), []byte("rxed-region")) }
	pd := rig.Must(rig.Loopback(t, 1).Open(t).AllocPD())(t)
	before := mapped()
	mr := rig.Must(pd.AllocMR(1<<20, 0))(t)
	open := mapped()
	rig.Check(t, mr.Close())
	if closed := mapped(); open <= before || closed != before {
		t.Errorf("regions had %d, %d and then %d mappings", before, open, closed)
	}
}

func TestRegisteringKeepsAnAllocatedRegionsMemory(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		a, b := rig.Connected(t, devA, devB, rig.Options{})
		allocated := rig.Must(a.PD.AllocMR(8192, 0))(t)
		part := allocated.Bytes()[5000:5008]
		registered := rig.Must(b.PD.RegisterMR(part, verbs.AccessLocalWrite|verbs.AccessRemoteWrite))(t)
		rig.Check(t, allocated.Close())
		if faults(part) {
			t.Fatal("the memory of an open region is gone")
		}
		a.Do(writeTo(registered.Remote()))
		if got := string(registered.Bytes()); got != "12345678" {
			t.Errorf("the region holds %q", got)
		}
		rig.Check(t, registered.Close())
		if !faults(part) {
			t.Error("the memory has outlived both regions")
		}
	})
}

// Whichever Close does the work, none returns before it is done.
func TestBytesRacesWithClose(t *testing.T) {
	d := rig.Loopback(t, 1)
	for range 50 {
		dev := d.Open(t)
		mr := rig.Must(rig.Must(dev.AllocPD())(t).AllocMR(8, 0))(t)
		stale := mr.Bytes()
		var running sync.WaitGroup
		for _, closeIt := range []func() error{mr.Close, mr.Close, dev.Close} {
			running.Go(func() {
				if err := closeIt(); err != nil || mr.Bytes() != nil || !faults(stale) {
					t.Errorf("the memory is within reach after a Close that gave %v", err)
				}
			})
		}
		for range 1000 {
			if n := len(mr.Bytes()); n != 0 && n != 8 {
				t.Errorf("the region has %d bytes", n)
			}
			runtime.Gosched()
		}
		running.Wait()
	}
}
