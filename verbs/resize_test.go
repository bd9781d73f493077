package verbs_test

import (
	"errors"
	"maps"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// withoutDescriptors runs f while this process can get no new descriptor.
func withoutDescriptors(f func()) {
	var limit syscall.Rlimit
	check(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))
	defer func() { check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }()
	f()
}

func TestQueuesThatCannotBeMappedSaySoAndRecover(t *testing.T) {
	daemon := rig.Daemon{Socket: rig.SocketPath(t)}
	testhost.Local.Start(t, testhost.Build(t, "cmd/rxed"), "--loopback", "--socket", daemon.Socket).WaitFor(t, `\bready\b`)
	s := newStation(t, daemon.Open(t))
	srq := must(s.pd.CreateSRQ(verbs.SRQConfig{}))
	qp := must(s.pd.CreateQP(verbs.QPConfig{SendCQ: s.cq, SRQ: srq}))
	self := must(qp.Endpoint())
	check(errors.Join(qp.Connect(self, self), srq.PostRecv(s.receive())))
	waited := make(chan error)
	go func() {
		_, err := s.cq.Wait(t.Context(), make([]verbs.Completion, 1))
		waited <- err
	}()
	testhost.Eventually(t, "the waiter to sleep", s.cq.IsArmed)

	var cqErr, srqErr error
	withoutDescriptors(func() { cqErr, srqErr = s.cq.Resize(8), srq.Resize(8) })
	s.expectError(cqErr, syscall.EMFILE)
	s.expectError(srqErr, syscall.EMFILE)
	s.expectError(srq.PostRecv(s.receive()), syscall.EMFILE)
	s.expectError(<-waited, syscall.EMFILE)
	check(qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("meanwhile")}))
	s.expectError(s.cq.Resize(abi.MaxCQDepth+1), verbs.ErrInvalid)
	_, err := s.cq.Poll(make([]verbs.Completion, 1))
	s.expectError(err, syscall.EMFILE)

	check(errors.Join(s.cq.Resize(8), srq.Resize(8), srq.PostRecv(s.receive())))
	s.expectMessage(0, "meanwhile")
	check(qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("afterwards")}))
	s.expectMessage(0, "afterwards")
}

func TestCreateWithoutDescriptorsLeavesNoObject(t *testing.T) {
	daemon := rig.Daemon{Socket: rig.SocketPath(t)}
	testhost.Local.Start(t, testhost.Build(t, "cmd/rxed"), "--loopback", "--socket", daemon.Socket).WaitFor(t, `\bready\b`)
	dev := daemon.Open(t)
	s := newStation(t, dev)
	for name, create := range map[string]func() error{
		"CQ":  func() error { return rig.Err(dev.CreateCQ(8)) },
		"QP":  func() error { return rig.Err(s.pd.CreateQP(verbs.QPConfig{SendCQ: s.cq})) },
		"SRQ": func() error { return rig.Err(s.pd.CreateSRQ(verbs.SRQConfig{})) },
	} {
		before := daemon.Stats(t).Objects
		var err error
		withoutDescriptors(func() { err = create() })
		s.expectError(err, syscall.EMFILE)
		if after := daemon.Stats(t).Objects; !maps.Equal(after, before) {
			t.Errorf("a %s that failed changed the daemon's objects from %v to %v", name, before, after)
		}
		check(create())
	}
}

// A daemon in this process is the first to run out, and then it has not moved the queue.
func TestResizeThatTheDaemonRefusesChangesNothing(t *testing.T) {
	s := newStation(t, rig.Loopback(t, 1).Open(t))
	var err error
	withoutDescriptors(func() { err = s.cq.Resize(8) })
	s.expectError(err, syscall.EMFILE)
	must(s.cq.Poll(make([]verbs.Completion, 1)))
}
