package bench

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/rxed/rxed/verbs"
)

const (
	qKey       = 0x11111111
	maxRetries = 7  // For RNR NAKs, this means without limit.
	rnrTimer   = 12 // 0.64 ms
)

// wiring is what an end needs to know of the other's stage.
type wiring struct {
	PSN              verbs.PSN
	Senders, Targets []verbs.QPN // Of each lane.
	SRQ              verbs.SRQN
	Memory           verbs.Remote
	Port             uint16 // Of the connection manager's listener, if there is one.
}

// createLanes makes the QPs: first those that carry traffic, then the idle ones.
func (s *stage) createLanes(config verbs.QPConfig) (err error) {
	config.Type = map[Connection]verbs.QPType{RC: verbs.RC, UC: verbs.UC, UD: verbs.UD, XRC: verbs.XRCInitiator}[s.Connection]
	config.QKey = qKey
	var domain *verbs.XRCD
	if s.Connection == XRC {
		domain, err = s.dev.OpenXRCD(nil)
		if s.own(domain, err) != nil {
			return err
		}
		shared := verbs.SRQConfig{Depth: s.sharedDepth(config.RecvDepth), XRCD: domain, CQ: s.cq}
		s.srq, err = s.pd.CreateSRQ(shared)
		if s.own(s.srq, err) != nil {
			return err
		}
	}
	s.lanes = make([]lane, s.QPs+s.IdleQPs)
	for i := range s.lanes {
		if i == s.QPs {
			config.SendDepth, config.RecvDepth, config.MaxInline = 1, 1, 0
		}
		if err := s.createLane(&s.lanes[i], config, domain); err != nil {
			return err
		}
	}
	return nil
}

func (s *stage) createLane(l *lane, config verbs.QPConfig, domain *verbs.XRCD) (err error) {
	l.qp, err = s.pd.CreateQP(config)
	if s.own(l.qp, err) != nil {
		return err
	}
	l.target = l.qp
	if domain != nil {
		l.target, err = domain.CreateQP()
		if s.own(l.target, err) != nil {
			return err
		}
	}
	return context.Cause(s.ctx)
}

// connect joins each lane to the other end's, by trading numbers over the stream or through the
// connection manager.
func (s *stage) connect() error {
	port, err := s.listen()
	if err != nil {
		return err
	}
	mine := wiring{PSN: rand.N[verbs.PSN](1 << 24), Memory: s.mr.Remote(), Port: port}
	if s.srq != nil {
		mine.SRQ = s.srq.Number()
	}
	for _, l := range s.lanes {
		mine.Senders, mine.Targets = append(mine.Senders, l.qp.QPN()), append(mine.Targets, l.target.QPN())
	}
	reply, err := s.peer.exchange(s.ctx, message{Wiring: mine})
	if err != nil {
		return err
	}
	theirs := reply.Wiring
	if len(theirs.Senders) != len(s.lanes) || len(theirs.Targets) != len(s.lanes) {
		return fmt.Errorf("the %v has another number of QPs; run the same version of rxeperf at both ends", s.peer.role)
	}
	switch path := (verbs.Path{Source: s.local.GID, Dest: s.remote.GID}); {
	case s.Managed:
		err = s.managedLanes(theirs)
	case s.Connection == UD:
		err = s.addressLanes(path, theirs)
	default:
		err = s.connectLanes(path, mine.PSN, theirs)
	}
	s.peerMemory = theirs.Memory
	s.prepareRequests(theirs.SRQ)
	return err
}

func (s *stage) addressLanes(path verbs.Path, theirs wiring) (err error) {
	for i := range s.lanes {
		s.lanes[i].peer = theirs.Targets[i]
	}
	s.ah, err = s.pd.CreateAH(path)
	return s.own(s.ah, err)
}

func (s *stage) connectLanes(path verbs.Path, psn verbs.PSN, theirs wiring) error {
	reads := uint8(min(s.local.Reads, s.remote.Reads))
	attr := verbs.QPAttr{
		Path: path, MTU: s.pathMTU(), SendPSN: psn, RecvPSN: theirs.PSN, MaxReads: reads, MaxPeerReads: reads,
		Timeout: uint8(s.Timeout), RetryCount: maxRetries, RNRRetry: maxRetries, MinRNRTimer: rnrTimer,
	}
	for i, l := range s.lanes {
		err := bringUp(l.qp, attr, theirs.Targets[i])
		if err == nil && l.target != l.qp {
			err = bringUp(l.target, attr, theirs.Senders[i])
		}
		if err != nil {
			return fmt.Errorf("connect to %v: %w", path.Dest, err)
		}
		if err := context.Cause(s.ctx); err != nil {
			return err
		}
	}
	return nil
}

// bringUp takes a QP to RTS. QP.Connect would do, but for its fixed timeout.
func bringUp(qp *verbs.QP, attr verbs.QPAttr, dest verbs.QPN) error {
	toRTR := verbs.AttrState | verbs.AttrPath | verbs.AttrMTU | verbs.AttrDestQPN | verbs.AttrRecvPSN
	toRTS := verbs.AttrState | verbs.AttrSendPSN
	t := qp.Config().Type
	if t == verbs.RC || t == verbs.XRCTarget {
		toRTR |= verbs.AttrMaxPeerReads | verbs.AttrMinRNRTimer
		toRTS |= verbs.AttrTimeout
	}
	if t == verbs.RC || t == verbs.XRCInitiator {
		toRTS |= verbs.AttrTimeout | verbs.AttrRetryCount | verbs.AttrRNRRetry | verbs.AttrMaxReads
	}
	attr.State, attr.DestQP = verbs.StateRTR, dest
	if err := qp.Modify(attr, toRTR); err != nil {
		return err
	}
	attr.State = verbs.StateRTS
	return qp.Modify(attr, toRTS)
}
