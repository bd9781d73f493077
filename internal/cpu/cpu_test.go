package cpu_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/internal/netlab"
)

func TestCurrentNamesEachCPU(t *testing.T) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		t.Fatal(err)
	}
	for n, left := 0, allowed.Count(); left > 0; n++ {
		if !allowed.IsSet(n) {
			continue
		}
		left--
		err := netlab.Pinned([]int{n}, func() error {
			if got := cpu.Current(); got != cpu.ID(n+1) {
				t.Errorf("CPU %d has the ID %d", n, got)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}
