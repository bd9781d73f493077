package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	usageTick = 50 * time.Millisecond
	usageSpan = 6 // Ticks. The kernel counts in steps of 10 ms, so less would be too coarse.
)

// An idleMark is the time for which both CPUs together had been idle at some instant.
type idleMark struct {
	at      time.Time
	seconds float64
}

// withCores adds to a reading the CPU time that a second of the work costs. It counts all that is
// not idle, so the kernel's threads too.
func withCores(take func() (reading, error)) (reading, error) {
	var marks []idleMark
	done, watched := make(chan struct{}), make(chan error)
	go func() { watched <- watchIdle(&marks, done) }()
	got, err := take()
	close(done)
	if err := cmp.Or(err, <-watched); err != nil {
		return nil, err
	}
	got[cores] = busiest(marks)
	return got, nil
}

func watchIdle(marks *[]idleMark, done <-chan struct{}) error {
	for last := false; ; {
		seconds, err := idleSeconds()
		*marks = append(*marks, idleMark{time.Now(), seconds})
		if err != nil || last {
			return err
		}
		select {
		case <-done:
			last = true
		case <-time.After(usageTick):
		}
	}
}

// busiest returns the busy cores of the busiest span, since some programs sleep before they start.
func busiest(marks []idleMark) (busy float64) {
	span := min(usageSpan, len(marks)-1)
	for i, to := range marks[span:] {
		from := marks[i]
		busy = max(busy, 2-(to.seconds-from.seconds)/to.at.Sub(from.at).Seconds())
	}
	return busy
}

func idleSeconds() (float64, error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	stat, err := fs.Stat()
	if err != nil {
		return 0, err
	}
	a, okA := stat.CPU[clientCPU]
	b, okB := stat.CPU[serverCPU]
	if !okA || !okB {
		return 0, errors.New("the comparison needs CPUs 0 and 1")
	}
	return a.Idle + a.Iowait + b.Idle + b.Iowait, nil
}

// cpuTime returns what all threads of a process have used. /proc would round it to 10 ms.
func (p *process) cpuTime() (time.Duration, error) {
	clock := int32(^p.PID()<<3 | 2) // As from clock_getcpuclockid(3).
	var t unix.Timespec
	if err := unix.ClockGettime(clock, &t); err != nil {
		return 0, fmt.Errorf("read the CPU time of %s: %w", p.name, err)
	}
	return time.Duration(t.Nano()), nil
}

// anonymousKiB returns the resident memory of a process, less files and shared memory.
func (p *process) anonymousKiB() (float64, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.RssAnon) / 1024, err
}
