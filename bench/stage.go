package bench

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/rxed/rxed/verbs"
)

const (
	// A warm-up has this many messages on each QP, unless that passes either total.
	warmUpEach                  = 1000
	warmUpMessages, warmUpBytes = 50_000, 32 << 20
)

// A stage is one end's part in measuring one size.
type stage struct {
	*end
	ctx     context.Context
	size    int
	objects []io.Closer // In the order of their making.

	pd    *verbs.PD
	cq    *verbs.CQ
	lanes []lane

	ah       *verbs.AH       // On UD.
	listener *verbs.Listener // With -R.

	memory
	sender
	receiver
	poller
	verifier
	meter meter
}

// A lane is a QP that carries traffic, joined to the lane of the same index at the other end.
type lane struct {
	qp     *verbs.QP
	target *verbs.QP // What the other end sends to: qp, except on XRC.
	peer   verbs.QPN // On UD.

	// These count messages since the stage began.
	posted, completed uint64
	limit             uint64 // Where posting stops.
	expected          uint64 // The next SEND to verify.
	queued            bool   // It is in the queue of those that can post.
}

func newStage(ctx context.Context, e *end, size int) *stage {
	s := &stage{end: e, ctx: ctx, size: size}
	s.fill = fillPattern
	s.layOut()
	s.window = e.SendDepth
	if e.Verify && !e.pingPong() {
		s.window = min(s.window, s.slots)
	}
	s.planPolling()
	return s
}

func (s *stage) run() (Result, error) {
	if err := s.open(); err != nil {
		return Result{}, err
	}
	if err := s.connect(); err != nil {
		return Result{}, err
	}
	if s.connected != nil {
		s.connected(s)
	}
	warmUp := max(1, min(warmUpEach, warmUpMessages/s.QPs, warmUpBytes/s.QPs/s.size))
	count := uint64(math.MaxInt64)
	if s.Duration == 0 {
		count, warmUp = uint64(s.Iterations), min(warmUp, s.Iterations)
	}
	if _, err := s.round(uint64(warmUp), 0); err != nil {
		return Result{}, err
	}
	tallies, err := s.round(count, s.Duration)
	if err != nil {
		return Result{}, err
	}
	return s.result(tallies)
}

// round moves count messages on each lane, or fewer if a duration is given and ends first. It
// returns what each role saw.
func (s *stage) round(count uint64, duration time.Duration) (tallies [2]tally, err error) {
	s.meter.reset(duration)
	received := s.received
	if err := s.peer.barrier(s.ctx); err != nil {
		return tallies, err
	}
	s.meter.start()
	s.busy()
	switch {
	case s.pingPong() && s.role == client:
		err = s.ping(count)
	case s.pingPong():
		err = s.pong()
	case s.op() == verbs.OpSend:
		err = s.streamSends(count)
	case s.Verify:
		err = s.verifyBatches(count)
	default:
		err = s.oneSided(count, true)
	}
	if err != nil {
		return tallies, err
	}
	mine := s.meter.tally(s.received - received)
	theirs, err := s.peer.exchange(s.ctx, message{Tally: mine})
	tallies[s.role], tallies[s.role.other()] = mine, theirs.Tally
	return tallies, err
}

// oneSided runs WRITEs, READs or atomics. Their target has nothing to do.
func (s *stage) oneSided(count uint64, timed bool) error {
	switch {
	case !s.posts(s.role):
		return nil
	case s.latency():
		return s.roundTrips(count, timed)
	}
	return s.stream(count, timed)
}

// open makes the memory and the queues, and posts the first receives.
func (s *stage) open() (err error) {
	sendDepth, recvDepth := 1, 1
	if s.posts(s.role) {
		sendDepth = s.window
	}
	if s.receives() {
		recvDepth = s.receiveDepth()
	}
	// There is room for every request, since a failure completes the unsignaled ones too.
	depth := s.QPs * (sendDepth + recvDepth)
	if depth > s.info.MaxCQDepth {
		return fmt.Errorf("%d QPs of these depths need a CQ of %d entries and the limit is %d; lower -t and -r", s.QPs, depth, s.info.MaxCQDepth)
	}
	s.pd, err = s.dev.AllocPD()
	if s.own(s.pd, err) != nil {
		return err
	}
	s.cq, err = s.dev.CreateCQ(depth)
	if s.own(s.cq, err) != nil {
		return err
	}
	if err := s.allocate(); err != nil {
		return err
	}
	config := verbs.QPConfig{SendCQ: s.cq, SendDepth: sendDepth, RecvDepth: recvDepth}
	s.inline = s.size <= s.Inline && !s.fetches()
	if s.inline {
		config.MaxInline = s.size
	}
	if err := s.createLanes(config); err != nil {
		return err
	}
	return s.postFirstReceives(recvDepth)
}

// own has the stage close an object at its end, unless making it failed. It returns err.
func (s *stage) own(object io.Closer, err error) error {
	if err == nil {
		s.objects = append(s.objects, object)
	}
	return err
}

func (s *stage) close() {
	s.endNap()
	for _, object := range slices.Backward(s.objects) {
		_ = object.Close() // Only a lost device refuses, and the run has its outcome by now.
	}
}

// signalInterval returns how many requests share a completion.
func (s *stage) signalInterval() int {
	usual := 100
	if s.size > 8<<10 {
		usual = 1
	}
	if s.latency() && !s.pingPong() {
		return 1
	}
	return min(cmp.Or(s.SignalEvery, usual), s.window)
}
