package embedded_test

import (
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

func TestLoopback(t *testing.T) {
	dev := rig.Own(t, rig.Must(embedded.Loopback())(t))
	a, b := rig.Connected(t, dev, dev, rig.Options{Size: 2 << 20, Registered: true})
	rig.Everything(a, b, 0, 33, 1<<20)
}

func TestOpenNeedsAnInterface(t *testing.T) {
	rig.Refused(t, rig.Err(embedded.Open("no-such-iface")), syscall.ENODEV, "no-such-iface", "ip link")
}

func TestTheBackgroundTakesOverAfterTheLastPoll(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := rig.Connected(t, devA, devB, rig.Options{Size: 2 << 20})
	for range 5 {
		b.ExpectNone()
		rig.Reads(a, b, 1<<20)
	}
}

func TestOneEndOfAPairOutlivesTheOther(t *testing.T) {
	devA, devB := rig.Pair(t)
	a, b := rig.Connected(t, devA, devB, rig.Options{Size: 4 << 20})
	a.Tune(verbs.QPAttr{Timeout: 8}, verbs.AttrTimeout)
	there := b.MR.Remote()
	rig.Check(t, devB.Close())
	a.Fails(verbs.SendWR{Op: verbs.OpWrite, SGEs: a.Range(0, 4<<20), Remote: there}, verbs.StatusRetryExceeded)
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	count := func() [2]int { return [2]int{len(rig.Must(os.ReadDir("/proc/self/fd"))(t)), runtime.NumGoroutine()} }
	cycle := func() {
		devA, devB := rig.Pair(t)
		a, b := rig.Connected(t, devA, devB, rig.Options{Registered: true})
		rig.Messages(a, b, 1)
		rig.Check(t, errors.Join(devA.Close(), devB.Close()))
	}
	cycle()
	before := count()
	for range 5 {
		cycle()
	}
	testhost.Eventually(t, "descriptors and goroutines to go", func() bool {
		now := count()
		return now[0] <= before[0] && now[1] <= before[1]
	})
}
