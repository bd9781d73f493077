package nic

import (
	"math"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

const regionAccess = ib.AccessLocalWrite | ib.AccessRemote | ib.AccessBindWindow | ib.AccessZeroBased

// An mr is a memory region: allocated, if it has a mapping, or else registered.
type mr struct {
	header
	mapping []byte
	grant   *grant
	windows int // How many are bound to it. The key table's lock guards this.
}

func (s *session) registerMR(r abi.MRRequest) (abi.KeyReply, error) {
	m := &mr{}
	size := 0
	if len(s.received) > 0 {
		var err error
		if size, err = sealedSize(s.received[0]); err != nil {
			return abi.KeyReply{}, err
		}
	}
	err := s.create(m, resourceMRs, size, func() (err error) {
		if size > 0 {
			if m.mapping, err = abi.Map(s.received[0], size); err != nil {
				return err
			}
		}
		if m.grant, err = s.newGrant(m, r); err == nil {
			err = s.dev.keys.add(m.grant)
		}
		if err != nil {
			abi.Unmap(m.mapping)
			return err
		}
		m.use(m.grant.pd)
		return nil
	})
	if err != nil {
		return abi.KeyReply{}, err
	}
	return abi.KeyReply{Handle: m.handle, Key: m.grant.key}, nil
}

// sealedSize returns the size of a memfd that cannot fault under the device: one that cannot
// shrink, and is not of huge pages, which can run out.
func sealedSize(fd int) (int, error) {
	var fs unix.Statfs_t
	var stat unix.Stat_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.TMPFS_MAGIC ||
		unix.Fstat(fd, &stat) != nil || stat.Size == 0 {
		return 0, abi.Refuse(unix.EINVAL, "an allocated region needs a memfd of ordinary pages that is not empty; seal it with F_SEAL_SHRINK")
	}
	return int(stat.Size), nil
}

// newGrant checks the description of a region. The grant has no key yet.
func (s *session) newGrant(m *mr, r abi.MRRequest) (*grant, error) {
	domain, err := lookup[*pd](s, r.PD, "protection domain")
	if err != nil {
		return nil, err
	}
	if r.Access&ib.AccessZeroBased != 0 {
		r.IOVA = 0
	}
	g := &grant{access: r.Access, pd: domain, iova: r.IOVA, length: r.Length, mapping: m.mapping, start: r.Addr, region: m}
	switch {
	case r.Access&^regionAccess != 0:
		return nil, abi.Refuse(unix.EINVAL, "the access flags %#x are unknown; leave them out", uint32(r.Access&^regionAccess))
	case r.Access&(ib.AccessRemoteWrite|ib.AccessRemoteAtomic) != 0 && r.Access&ib.AccessLocalWrite == 0:
		return nil, abi.Refuse(unix.EINVAL, "remote write and atomic access need local write access; add it")
	case r.Length > math.MaxUint64-max(r.Addr, r.IOVA), m.mapping != nil && r.Addr+r.Length > uint64(len(m.mapping)):
		return nil, abi.Refuse(unix.EINVAL, "the region runs past the end of its memory; check address and length")
	case m.mapping != nil, s.sameProcess:
	case s.memory == nil:
		return nil, abi.Refuse(unix.EINVAL, "the device cannot reach the client's memory; attach /proc/self/mem first")
	default:
		g.process = s.memory
	}
	return g, nil
}

func (s *session) reregisterMR(r abi.ReregisterRequest) (abi.KeyReply, error) {
	m, err := lookup[*mr](s, r.MR, "memory region")
	if err != nil {
		return abi.KeyReply{}, err
	}
	g, err := s.newGrant(m, r.Region)
	if err != nil {
		return abi.KeyReply{}, err
	}
	if err := s.dev.keys.regrant(m, g, r.KeepKey); err != nil {
		return abi.KeyReply{}, err
	}
	s.unlocked(s.dev.barrier)
	m.grant = g
	m.dropUses()
	m.use(g.pd)
	return abi.KeyReply{Handle: m.handle, Key: g.key}, nil
}

// revoke removes a key, and returns when no worker is still copying by it.
func (s *session) revoke(key ib.Key) {
	s.dev.keys.remove(key)
	s.unlocked(s.dev.barrier)
}

func (m *mr) release(s *session) {
	s.revoke(m.grant.key)
	s.unlocked(func() { abi.Unmap(m.mapping) })
}

// An mw is a memory window. Its binding is in the key table, under the index of its key.
type mw struct {
	header
	typeTwo bool
	key     ib.Key // The first that it had.
}

func (s *session) allocMW(r abi.MWRequest) (abi.KeyReply, error) {
	if r.Type != 1 && r.Type != 2 {
		return abi.KeyReply{}, abi.Refuse(unix.EINVAL, "there is no memory window of type %d; use 1 or 2", r.Type)
	}
	domain, err := lookup[*pd](s, r.PD, "protection domain")
	if err != nil {
		return abi.KeyReply{}, err
	}
	w := &mw{typeTwo: r.Type == 2}
	err = s.create(w, resourceMWs, 0, func() error {
		w.use(domain)
		g := &grant{pd: domain, window: w}
		err := s.dev.keys.add(g)
		w.key = g.key
		return err
	})
	return abi.KeyReply{Handle: w.handle, Key: w.key}, err
}

func (w *mw) release(s *session) { s.revoke(w.key) }
