package ops

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

const (
	messageSize = 128 << 10
	// shortTimeout makes a QP give up after about two seconds.
	shortTimeout = 16
)

// A stream is RC traffic in the background: each round WRITEs new bytes and READs them back.
type stream struct {
	from, to *rig.End
	rounds   atomic.Uint32
	ended    chan struct{}
	err      error // Valid once it has ended.
}

func connect(t *testing.T, a, b *node, o rig.Options) (from, to *rig.End) {
	t.Helper()
	o.Size = 2 * messageSize
	return rig.Connected(t, a.Open(t), b.Open(t), o)
}

func streamBetween(t *testing.T, a, b *node) *stream {
	t.Helper()
	return startStream(connect(t, a, b, rig.Options{}))
}

// impatientStream is a stream whose QP is meant to fail.
func impatientStream(t *testing.T, a, b *node) *stream {
	t.Helper()
	from, to := connect(t, a, b, rig.Options{})
	from.Tune(verbs.QPAttr{Timeout: shortTimeout}, verbs.AttrTimeout)
	return startStream(from, to)
}

// startStream returns once traffic flows.
func startStream(from, to *rig.End) *stream {
	from.T.Helper()
	s := &stream{from: from, to: to, ended: make(chan struct{})}
	ctx, memory := from.T.Context(), from.MR.Bytes()
	requests := []verbs.SendWR{
		{Op: verbs.OpWrite, SGEs: from.Range(0, messageSize), Remote: to.MR.Remote()},
		{Op: verbs.OpRead, SGEs: from.Range(messageSize, messageSize), Remote: to.MR.Remote()},
	}
	go func() {
		defer close(s.ended)
		for s.err == nil {
			s.err = s.round(ctx, memory, requests)
		}
	}()
	from.T.Cleanup(func() { <-s.ended })
	s.flows()
	return s
}

func (s *stream) round(ctx context.Context, memory []byte, requests []verbs.SendWR) error {
	sent := testhost.Pattern(messageSize, s.rounds.Load())
	copy(memory, sent)
	if err := errors.Join(ctx.Err(), s.from.QP.PostSend(requests...)); err != nil {
		return err
	}
	for range requests {
		var done [1]verbs.Completion
		if _, err := s.from.CQ.Wait(ctx, done[:]); err != nil {
			return err
		}
		if err := done[0].Err(); err != nil {
			return err
		}
	}
	if !bytes.Equal(memory[messageSize:][:messageSize], sent) {
		return fmt.Errorf("round %d read back other bytes than it wrote", s.rounds.Load())
	}
	s.rounds.Add(1)
	return nil
}

func (s *stream) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

// flows requires some more rounds to succeed.
func (s *stream) flows() {
	t := s.from.T
	t.Helper()
	goal := s.rounds.Load() + 5
	testhost.Eventually(t, "traffic to flow", func() bool {
		if s.hasEnded() {
			t.Fatalf("traffic ended after %d rounds: %v", s.rounds.Load(), s.err)
		}
		return s.rounds.Load() >= goal
	})
}

// endsWith requires the traffic to end with an error.
func (s *stream) endsWith(want error, words ...string) {
	s.from.T.Helper()
	testhost.Eventually(s.from.T, "traffic to end", s.hasEnded)
	rig.Refused(s.from.T, s.err, want, words...)
}

// awaitEvent skips events of other types.
func awaitEvent(e *rig.End, want verbs.EventType) {
	e.T.Helper()
	for ctx := rig.Context(e.T); ; {
		event, err := e.Dev.NextEvent(ctx)
		if err != nil {
			e.T.Fatalf("wait for %v: %v", want, err)
		}
		if event.Type == want {
			return
		}
	}
}
