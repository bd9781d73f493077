package monitor

import (
	"fmt"
	"sync"
	"time"

	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/report"
)

// A sample is one device at one moment.
type sample struct {
	report.Device
	stats report.Stats
}

// readAll waits for every worker to finish its pass.
func readAll(devices []*control.Device) []sample {
	samples := make([]sample, len(devices))
	for i, d := range devices {
		samples[i] = sample{d.Describe(), d.Stats()}
	}
	return samples
}

// A sampler lets concurrent requests share one reading, so that a stalled worker holds up one
// goroutine however often it is asked about.
type sampler struct {
	read     func() []sample
	patience time.Duration

	mu      sync.Mutex
	current *reading // Nil unless one is under way.
}

type reading struct {
	samples []sample
	done    chan struct{}
}

func (s *sampler) take() ([]sample, error) {
	r := s.join()
	select {
	case <-r.done:
		return r.samples, nil
	case <-time.After(s.patience):
		return nil, fmt.Errorf("a worker has not answered for %v; look for a client with memory on a stalled file system", s.patience)
	}
}

func (s *sampler) join() *reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		s.current = &reading{done: make(chan struct{})}
		go s.complete(s.current)
	}
	return s.current
}

func (s *sampler) complete(r *reading) {
	r.samples = s.read()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = nil
	close(r.done)
}
