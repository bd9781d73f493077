package ethernet

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/survey"
)

// withdrawPatience bounds the wait for workers to let go of their sockets, during which the link is locked.
const withdrawPatience = 200 * time.Millisecond

// A mode is how frames reach the sockets.
type mode struct{ native, zeroCopy bool }

func (m mode) String() string {
	switch {
	case m.zeroCopy:
		return "native XDP, zero-copy mode"
	case m.native:
		return "native XDP, copy mode"
	}
	return "generic XDP, copy mode"
}

// plan returns the mode that was asked for, or else the nearest that is not known to fail, and why.
func (l *Link) plan() (mode, *survey.Obstacle) {
	if l.config.Mode == XDPGeneric {
		return mode{}, nil
	}
	if obstacle := l.survey.Native(); obstacle != nil {
		return mode{}, obstacle
	}
	if !l.config.ZeroCopy {
		return mode{native: true}, nil
	}
	obstacle := l.survey.ZeroCopy()
	return mode{native: true, zeroCopy: obstacle == nil}, obstacle
}

// start attaches the program and opens the sockets, in the mode that was asked for if one was.
func (l *Link) start() error {
	planned, obstacle := l.plan()
	insist := l.config.Mode == XDPNative || l.config.ZeroCopy
	if insist && obstacle != nil {
		return obstacle.Wrap(unix.EOPNOTSUPP)
	}
	if shared := l.survey.SharedSubnet(); shared != nil && l.config.Cautious {
		return shared.Wrap(unix.EOPNOTSUPP)
	}
	l.planned = planned
	if hazard := l.survey.Generic(l.config.Workers); hazard != nil && l.config.Cautious {
		return l.enterUnlessGeneric(planned, obstacle, hazard)
	}
	if err := l.enter(planned, insist); err != nil {
		return err
	}
	if obstacle != nil {
		l.log.Warn(fallbackToGeneric, zap.Stringer("cause", obstacle))
	}
	return nil
}

// enterUnlessGeneric never attaches in generic mode, since even a moment of that has its hazard, and leaves LRO off.
func (l *Link) enterUnlessGeneric(planned mode, obstacle, hazard *survey.Obstacle) error {
	switch {
	case planned.native:
		err := l.enter(planned, true)
		if err == nil || l.mode.native || errors.Is(err, unix.EBUSY) { // Generic XDP would have fared no better.
			return err
		}
		return fmt.Errorf("%w; but %v", err, hazard)
	case obstacle != nil:
		return fmt.Errorf("%w: %s, and %v", unix.EOPNOTSUPP, obstacle.Cause, hazard)
	}
	return hazard.Wrap(unix.EOPNOTSUPP)
}

const fallbackToGeneric = "falling back to generic XDP, which is slower and turns off GRO for all traffic of the interface"

func (l *Link) genericHazard() *survey.Obstacle {
	if l.mode.native {
		return nil
	}
	return l.survey.Generic(l.config.Workers)
}

// enter takes a link with no program attached and no queues into a mode. Unless it is to insist, it takes
// generic XDP if the driver refuses native. It runs in the link's namespace.
func (l *Link) enter(m mode, insist bool) (err error) {
	before := l.countQueues()
	if m.native {
		err = l.explainAttach(l.program.AttachNative(l.ifindex), l.survey.NativeRefusal())
	}
	if err != nil && !insist && !errors.Is(err, unix.EBUSY) {
		l.log.Warn(fallbackToGeneric, zap.Error(err))
		m = mode{}
	}
	if !m.native {
		err = l.explainAttach(l.program.AttachGeneric(l.ifindex), nil)
	}
	if err != nil {
		return err
	}
	l.mode, l.ownQueues = m, 0
	if l.countQueues().receive > before.receive {
		l.ownQueues = before.receive
	}
	err = l.fitQueues()
	if obstacle := l.survey.ZeroCopyRefusal(); err != nil && m.zeroCopy && obstacle != nil {
		return obstacle.Wrap(errnoOf(err))
	}
	return err
}

// explainAttach replaces the general advice of an error by what the survey knows.
func (l *Link) explainAttach(err error, obstacle *survey.Obstacle) error {
	if errors.Is(err, unix.EBUSY) {
		obstacle = cmp.Or(l.survey.OtherProgram(), &survey.Obstacle{
			Cause:  "another XDP program is on the interface, or on one that is stacked on it in another namespace, such as a macvlan",
			Remedy: "stop its owner",
		})
	}
	if err == nil || obstacle == nil {
		return err
	}
	return fmt.Errorf("attach XDP program: %w", obstacle.Wrap(errnoOf(err)))
}

func errnoOf(err error) error {
	if errno, found := errors.AsType[unix.Errno](err); found {
		return errno
	}
	return err
}

// fitMode changes the mode when the MTU has passed a limit of the driver, in either direction. Some drivers
// allow such an MTU under XDP, and then drop large frames, the host's own too. It runs in the link's namespace.
func (l *Link) fitMode() error {
	planned, obstacle := l.plan()
	if planned == l.planned && len(l.queues) > 0 {
		return nil
	}
	if err := l.leaveMode(); err != nil {
		return err
	}
	l.planned = planned
	err := l.enter(planned, false)
	if err != nil && planned.zeroCopy {
		l.log.Warn("cannot return to zero-copy mode", zap.Error(err))
		err = l.leaveMode()
		if err == nil {
			err = l.enter(mode{native: true}, false)
		}
	}
	if err == nil && obstacle != nil {
		l.log.Warn("changed to a slower mode", zap.Stringer("mode", l.mode), zap.Stringer("cause", obstacle))
	} else if err == nil {
		l.log.Info("changed mode", zap.Stringer("mode", l.mode))
	}
	l.losses.settling = true
	return cmp.Or(l.refresh(), err)
}

// leaveMode detaches the program and closes the queues, once no worker uses them.
func (l *Link) leaveMode() error {
	for _, p := range l.ports {
		p.withdraw()
	}
	deadline := time.Now().Add(withdrawPatience)
	for _, p := range l.ports {
		for !p.withdrawn.Load() {
			if time.Now().After(deadline) {
				return cmp.Or(l.assignQueues(), fmt.Errorf("change the XDP mode: worker %d does not answer yet", p.shard))
			}
			time.Sleep(time.Millisecond)
		}
	}
	err := errors.Join(l.program.Detach(), l.retireCounters())
	for _, q := range l.queues {
		err = errors.Join(err, q.Close())
	}
	l.queues = nil
	return err
}
