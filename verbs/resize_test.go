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

// withNone runs f while this process can get no more of a resource.
func withNone(resource int, f func()) {
	var limit syscall.Rlimit
	check(syscall.Getrlimit(resource, &limit))
	check(syscall.Setrlimit(resource, &syscall.Rlimit{Max: limit.Max}))
	defer func() { check(syscall.Setrlimit(resource, &limit)) }()
	f()
}

func withoutDescriptors(f func()) { withNone(syscall.RLIMIT_NOFILE, f) }

func TestAResizeThatCannotBeMappedChangesNothing(t *testing.T) {
	daemon := rig.Daemon{Socket: rig.SocketPath(t)}
	testhost.Local.Start(t, testhost.Build(t, "cmd/rxed"), "--loopback", "--socket", daemon.Socket).WaitFor(t, `\bready\b`)
	s := newStation(t, daemon.Open(t))
	srq := must(s.pd.CreateSRQ(verbs.SRQConfig{}))
	qp := must(s.pd.CreateQP(verbs.QPConfig{SendCQ: s.cq, SRQ: srq}))
	self := must(qp.Endpoint())
	check(errors.Join(qp.Connect(self, self), srq.PostRecv(s.receive())))
	check(qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("before")}))
	cqDepth, srqDepth := s.cq.Depth(), srq.Depth()

	withoutDescriptors(func() {
		s.expectError(s.cq.Resize(8), syscall.EMFILE)
		s.expectError(srq.Resize(8), syscall.EMFILE)
		for _, depth := range []int{-1, 0, abi.MaxCQDepth + 1} {
			s.expectError(s.cq.Resize(depth), verbs.ErrInvalid)
			s.expectError(srq.Resize(depth), verbs.ErrInvalid)
		}
	})
	if s.cq.Depth() != cqDepth || srq.Depth() != srqDepth {
		t.Errorf("the depths went from %d and %d to %d and %d", cqDepth, srqDepth, s.cq.Depth(), srq.Depth())
	}
	s.expectMessage(0, "before")
	check(errors.Join(srq.PostRecv(s.receive()), qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("meanwhile")})))
	s.expectMessage(0, "meanwhile")

	// The daemon makes the rings of a process that may have no file of their size.
	check(srq.PostRecv(s.receive()))
	var err error
	withNone(syscall.RLIMIT_FSIZE, func() { err = errors.Join(s.cq.Resize(8), srq.Resize(8)) })
	check(errors.Join(err, qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("afterwards")})))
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
