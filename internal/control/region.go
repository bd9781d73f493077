package control

import (
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/memory"
)

// A pd is a protection domain.
type pd struct {
	header
	domain memory.Domain
}

func (*pd) release(*session) error { return nil }

func (s *session) allocPD(abi.Empty) (abi.Object, error) {
	p := &pd{domain: memory.Domain{User: s.creds.Uid}}
	err := s.create(p, resourcePDs, 0, func() error { return nil })
	return abi.Object{Handle: p.handle}, err
}

// usePD looks up a protection domain for an object that is to be in it.
func (s *session) usePD(user *header, h abi.Handle) (*memory.Domain, error) {
	p, err := lookup[*pd](s, h, "protection domain")
	if err != nil {
		return nil, err
	}
	user.use(p)
	return &p.domain, nil
}

// An mr is a memory region: allocated, if it has a mapping, or else registered.
type mr struct {
	header
	mapping []byte
	region  *memory.Region
}

func (s *session) registerMR(r abi.MRRequest) (reply abi.KeyReply, err error) {
	size := 0
	if len(s.received) > 0 {
		if size, err = memory.SealedSize(s.received[0]); err != nil {
			return reply, err
		}
	}
	m := &mr{}
	err = s.create(m, resourceMRs, size, func() (err error) {
		if size > 0 {
			if m.mapping, err = abi.Map(s.received[0], size); err != nil {
				return err
			}
		}
		domain, spec, err := s.describeRegion(m, r)
		if err == nil {
			m.use(domain)
			m.region, reply.Key, err = s.dev.Keys().Register(spec)
		}
		if err != nil {
			abi.Unmap(m.mapping)
		}
		return err
	})
	reply.Handle = m.handle
	return reply, err
}

func (s *session) describeRegion(m *mr, r abi.MRRequest) (*pd, memory.Spec, error) {
	spec := memory.Spec{Backing: memory.Backing{Mapping: m.mapping}, Addr: r.Addr, Length: r.Length, IOVA: r.IOVA, Access: r.Access}
	p, err := lookup[*pd](s, r.PD, "protection domain")
	switch {
	case err != nil:
		return nil, spec, err
	case m.mapping != nil, s.sameProcess:
	case s.process == nil:
		return nil, spec, errNotAttached
	default:
		spec.Process = s.process
	}
	spec.Domain = &p.domain
	return p, spec, nil
}

func (s *session) reregisterMR(r abi.ReregisterRequest) (abi.KeyReply, error) {
	m, err := lookup[*mr](s, r.MR, "memory region")
	if err != nil {
		return abi.KeyReply{}, err
	}
	domain, spec, err := s.describeRegion(m, r.Region)
	if err != nil {
		return abi.KeyReply{}, err
	}
	key, err := s.dev.Keys().Reregister(m.region, spec, r.KeepKey)
	if err != nil {
		return abi.KeyReply{}, err
	}
	s.dev.AwaitCopies(m.region.Users())
	m.dropUses()
	m.use(domain)
	return abi.KeyReply{Handle: m.handle, Key: key}, nil
}

func (m *mr) release(s *session) error {
	if err := s.dev.Keys().Deregister(m.region); err != nil {
		return err
	}
	s.dev.AwaitCopies(m.region.Users())
	abi.Unmap(m.mapping)
	return nil
}

// An mw is a memory window.
type mw struct {
	header
	window *memory.Window
}

func (s *session) allocMW(r abi.MWRequest) (reply abi.KeyReply, err error) {
	if r.Type != 1 && r.Type != 2 {
		return reply, abi.Refuse(unix.EINVAL, "there is no memory window of type %d; use 1 or 2", r.Type)
	}
	w := &mw{}
	err = s.create(w, resourceMWs, 0, func() error {
		domain, err := s.usePD(&w.header, r.PD)
		if err == nil {
			w.window, reply.Key, err = s.dev.Keys().NewWindow(domain, r.Type == 2)
		}
		return err
	})
	reply.Handle = w.handle
	return reply, err
}

func (w *mw) release(s *session) error {
	s.dev.Keys().FreeWindow(w.window)
	s.dev.AwaitCopies(w.window.Users())
	return nil
}
