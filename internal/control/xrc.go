package control

import (
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
)

// An xrcd is one client's handle of an XRC domain.
type xrcd struct {
	header
	domain *nic.XRCD
}

func (s *session) openXRCD(r abi.XRCDRequest) (abi.Object, error) {
	x := &xrcd{}
	err := s.create(x, resourceXRCDs, 0, func() (err error) {
		kept := false
		switch {
		case len(s.received) > 0:
			x.domain, kept, err = s.dev.OpenXRCD(s.received[0], r)
		case r.Create:
			x.domain = nic.NewPrivateXRCD()
		default:
			err = abi.Refuse(unix.EINVAL, "a domain without a file can only be created; pass a file or O_CREAT")
		}
		if kept {
			s.keep()
		}
		return err
	})
	return abi.Object{Handle: x.handle}, err
}

func (x *xrcd) release(s *session) error {
	s.dev.CloseXRCD(x.domain)
	return nil
}

// useXRCD looks up an XRC domain for an object that is to be in it.
func (s *session) useXRCD(user *header, h abi.Handle) (*nic.XRCD, error) {
	x, err := lookup[*xrcd](s, h, "XRC domain")
	if err != nil {
		return nil, err
	}
	user.use(x)
	return x.domain, nil
}

func (s *session) openQP(r abi.OpenQPRequest) (abi.Object, error) {
	q := &qp{}
	err := s.create(q, resourceQPs, 0, func() error {
		domain, err := s.useXRCD(&q.header, r.XRCD)
		if err == nil {
			q.QP, err = s.client.OpenQP(domain, r.QPN, q.handle)
		}
		return err
	})
	return abi.Object{Handle: q.handle}, err
}
