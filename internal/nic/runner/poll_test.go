package runner

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/alarm"
	"github.com/rxed/rxed/transport"
)

func newAlarm(t *testing.T) (alarm.Alarm, []unix.PollFd) {
	t.Helper()
	a, err := alarm.New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Close)
	return a, []unix.PollFd{{Fd: int32(a), Events: unix.POLLIN}}
}

// Each round stops the world, as the collector does, just while threads fall asleep. The runtime
// overlooks one of them in a few thousand rounds, and the round then lasts as long as its call does.
func TestASleepDoesNotHoldUpTheWholeProcess(t *testing.T) {
	const sleepers, rounds, hang = 4, 20000, 20 * time.Second
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(sleepers + 2))
	var done atomic.Bool
	var sleeping sync.WaitGroup
	var alarms []alarm.Alarm
	for range sleepers {
		a, fds := newAlarm(t)
		alarms = append(alarms, a)
		sleeping.Go(func() {
			for !done.Load() {
				poll(fds, Now().Add(hang))
			}
		})
	}
	all := func(do func(alarm.Alarm)) {
		for _, a := range alarms {
			do(a)
		}
	}
	defer sleeping.Wait()
	defer all(alarm.Alarm.Set)
	defer done.Store(true)

	var stats runtime.MemStats
	for round := range rounds {
		all(alarm.Alarm.Set)
		Pause(50 * time.Microsecond)
		all(alarm.Alarm.Clear)
		start := Now()
		runtime.ReadMemStats(&stats)
		if took := Now().Sub(start); took > hang/2 {
			t.Fatalf("in round %d the world stood still for %v", round, took)
		}
	}
}

func TestALongSleepLastsUntilItsDeadline(t *testing.T) {
	_, fds := newAlarm(t)
	// A signal may end a sleep early, but hardly every one.
	for range 20 {
		deadline := Now().Add(3 * maxOrdinarySleep)
		if poll(fds, deadline); Now() >= deadline {
			return
		}
	}
	t.Error("every sleep ended early")
}

func TestALongSleepReportsWhatEndedIt(t *testing.T) {
	a, fds := newAlarm(t)
	var setting sync.WaitGroup
	defer setting.Wait()
	setting.Go(func() {
		time.Sleep(5 * maxOrdinarySleep)
		a.Set()
	})
	for range 3 {
		if poll(fds, transport.Never); fds[0].Revents == unix.POLLIN {
			return
		}
	}
	t.Error("no sleep saw the alarm")
}
