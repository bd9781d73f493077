package bench

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/rxed/rxed/verbs"
)

// managedLanes has the connection manager join the lanes, one at a time and in order, so that the
// nth request that a listener gets is for lane n.
func (s *stage) managedLanes(theirs wiring) error {
	for _, dialer := range []role{client, server} {
		if !s.dials(dialer) {
			continue
		}
		for i := range s.lanes {
			var err error
			if s.role == dialer {
				err = s.dial(&s.lanes[i], netip.AddrPortFrom(s.remote.GID, theirs.Port).String())
			} else {
				err = s.answer(&s.lanes[i])
			}
			if s.ctx.Err() != nil {
				return context.Cause(s.ctx)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// dials reports whether the end of a role dials. An XRC connection and a UD lookup serve one
// direction only, so there both do.
func (s *stage) dials(r role) bool { return r == client || s.Connection == XRC || s.Connection == UD }

// listen takes a free port of the connection manager, if the other end is going to dial.
func (s *stage) listen() (port uint16, err error) {
	if !s.Managed || !s.dials(s.role.other()) {
		return 0, nil
	}
	s.listener, err = s.dev.Listen(s.lanes[0].target.Config().Type, netip.AddrPortFrom(s.local.GID, 0).String())
	if s.own(s.listener, err) != nil {
		return 0, err
	}
	return s.listener.Addr().Port(), nil
}

func (s *stage) connConfig() verbs.ConnConfig {
	return verbs.ConnConfig{MaxReads: min(s.local.Reads, s.remote.Reads), Timeout: uint8(s.Timeout), Source: s.local.GID}
}

func (s *stage) dial(l *lane, address string) error {
	if s.Connection == UD {
		to, _, err := s.pd.Lookup(s.ctx, address, nil)
		if err != nil {
			return err
		}
		l.peer = to.QPN
		if s.ah != nil {
			return to.AH.Close() // All lanes share one path.
		}
		s.ah = to.AH
		return s.own(s.ah, nil)
	}
	return s.own(l.qp.Dial(s.ctx, address, s.connConfig()))
}

func (s *stage) answer(l *lane) error {
	request, err := s.listener.Next(s.ctx)
	if err != nil {
		return fmt.Errorf("wait for the %v to dial: %w", s.peer.role, err)
	}
	if s.Connection == UD {
		return request.Answer(l.target, nil)
	}
	return s.own(request.Accept(s.ctx, l.target, s.connConfig()))
}
