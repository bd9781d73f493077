package nic

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A session is one client's connection, and owns all that the client has created.
type session struct {
	server  *Server
	conn    *abi.Conn
	peer    *unix.Ucred
	account *account
	greeted bool

	received, returned []int // The descriptors of the call in progress. All are closed after it.

	// From Open on:
	dev        *Device
	events     *channel
	bells      []*bell // One for each worker.
	bellMemory []byte
	bellSlots  numberPool

	sameProcess bool
	memory      *processMemory // Set by AttachMemory.

	objects    map[abi.Handle]object
	lastHandle abi.Handle
	addresses  addressTable
}

func newSession(srv *Server, conn *abi.Conn, peer *unix.Ucred, sameProcess bool) *session {
	return &session{
		server: srv, conn: conn, peer: peer, sameProcess: sameProcess,
		account: srv.quotas.account(peer.Uid), objects: map[abi.Handle]object{},
	}
}

// A handler decodes a request, carries it out and encodes the reply.
type handler func(s *session, body []byte) ([]byte, error)

var handlers = map[abi.Code]handler{}

// onConnection registers a call that needs no open device.
func onConnection[Request, Reply comparable](c abi.Call[Request, Reply], f func(*session, Request) (Reply, error)) {
	handlers[c.Code] = func(s *session, body []byte) ([]byte, error) {
		reply, err := f(s, abi.Decode[Request](body))
		return abi.Encode(reply), err
	}
}

// onDevice registers a call that runs with the device locked.
func onDevice[Request, Reply comparable](c abi.Call[Request, Reply], f func(*session, Request) (Reply, error)) {
	onConnection(c, func(s *session, request Request) (reply Reply, err error) {
		if s.dev == nil {
			return reply, abi.Refuse(unix.ENODEV, "no device is open; open one first")
		}
		s.dev.mu.Lock()
		defer s.dev.mu.Unlock()
		return f(s, request)
	})
}

func init() {
	onConnection(abi.Hello, (*session).hello)
	onConnection(abi.QueryDevice, (*session).queryDevice)
	onConnection(abi.Report, (*session).report)
	onConnection(abi.Open, (*session).open)
	onDevice(abi.Destroy, (*session).destroy)
	onDevice(abi.CreateChannel, (*session).createChannel)
	onDevice(abi.AllocPD, (*session).allocPD)
	onDevice(abi.AttachMemory, (*session).attachMemory)
	onDevice(abi.RegisterMR, (*session).registerMR)
	onDevice(abi.ReregisterMR, (*session).reregisterMR)
	onDevice(abi.AllocMW, (*session).allocMW)
	onDevice(abi.CreateCQ, (*session).createCQ)
	onDevice(abi.ResizeCQ, (*session).resizeCQ)
	onDevice(abi.CreateQP, (*session).createQP)
	onDevice(abi.ModifyQP, (*session).modifyQP)
	onDevice(abi.QueryQP, (*session).queryQP)
	onDevice(abi.CreateSRQ, (*session).createSRQ)
	onDevice(abi.ResizeSRQ, (*session).resizeSRQ)
	onDevice(abi.ArmSRQ, (*session).armSRQ)
	onDevice(abi.QuerySRQ, (*session).querySRQ)
	onDevice(abi.CreateAH, (*session).createAH)
	onDevice(abi.OpenXRCD, (*session).openXRCD)
	onDevice(abi.OpenQP, (*session).openQP)
	onDevice(abi.AttachMulticast, (*session).attachMulticast)
	onDevice(abi.DetachMulticast, (*session).detachMulticast)
}

// serve answers requests until the client goes, and then frees all that it owned.
func (s *session) serve() {
	price := cost{resourceConnections: 1, resourceDescriptors: 1, resourceHeap: heapPerChannel}
	if err := s.account.charge(price); err != nil {
		s.turnAway(err)
		return
	}
	for s.answer(nil) {
	}
	s.close()
	s.awaitReader()
	s.account.refund(price)
}

// answer takes one request, and reports whether another may follow. With a refusal, that is the reply.
func (s *session) answer(refusal error) bool {
	request, err := s.conn.Read()
	if err != nil && !errors.Is(err, unix.EMFILE) || s.replyUnread() {
		abi.CloseAll(request.FDs...)
		return false
	}
	reply := abi.Message{MessageHeader: abi.MessageHeader{Code: request.Code}}
	s.received, s.returned = request.FDs, nil
	if err = cmp.Or(refusal, err); err == nil {
		reply.Body, err = s.call(request)
	}
	if reply.FDs = s.returned; err != nil {
		errno := unix.EIO
		errors.As(err, &errno)
		reply.Errno, reply.Body, reply.FDs = uint32(errno), []byte(err.Error()), nil
	}
	err = s.conn.Write(reply)
	abi.CloseAll(s.received...)
	abi.CloseAll(s.returned...)
	return err == nil
}

func (s *session) call(request abi.Message) ([]byte, error) {
	h, known := handlers[request.Code]
	switch {
	case !known:
		return nil, abi.Refuse(unix.EOPNOTSUPP, "this rxed has no call %d; upgrade it", request.Code)
	case !s.greeted && request.Code != abi.Hello.Code:
		return nil, abi.Refuse(unix.EPROTO, "the first message must be the hello")
	}
	return h(s, request.Body)
}

// give adds a copy of a descriptor to the reply.
func (s *session) give(fd int) error {
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("pass a descriptor: %w; raise rxed's limit on open files", err)
	}
	s.returned = append(s.returned, dup)
	return nil
}

// keep takes the first descriptor of the request out of those that are closed after the call.
func (s *session) keep() int {
	fd := s.received[0]
	s.received = s.received[1:]
	return fd
}

// share makes memory for a queue and adds it to the reply.
func (s *session) share(name string, size int) ([]byte, error) {
	fd, mapping, err := abi.NewMemory(name, size)
	if err == nil {
		s.returned = append(s.returned, fd)
	}
	return mapping, err
}

// unlocked runs something slow without the device's lock. The session's own objects stay as they
// are meanwhile, since only its own goroutine destroys them.
func (s *session) unlocked(f func()) {
	s.dev.mu.Unlock()
	defer s.dev.mu.Lock()
	f()
}

func (s *session) hello(r abi.HelloRequest) (abi.HelloReply, error) {
	if r.Version != abi.Version {
		return abi.HelloReply{}, abi.Refuse(unix.EPROTONOSUPPORT, "the client has ABI version %d and this rxed has %d; upgrade the older one", r.Version, abi.Version)
	}
	s.greeted = true
	return abi.HelloReply{Devices: uint32(len(s.server.devices))}, nil
}

func (s *session) device(index uint32) (*Device, error) {
	if uint64(index) >= uint64(len(s.server.devices)) {
		return nil, abi.Refuse(unix.ENODEV, "there is no device %d; see rxe devices", index)
	}
	return s.server.devices[index], nil
}

func (s *session) queryDevice(r abi.DeviceRequest) (abi.DeviceReply, error) {
	d, err := s.device(r.Index)
	if err != nil {
		return abi.DeviceReply{}, err
	}
	state := d.link.State()
	reply := abi.DeviceReply{
		Name: abi.NameOf(d.name), Interface: abi.NameOf(state.Interface), GUID: d.guid,
		Workers: uint32(len(d.workers)), MTU: pathMTU(state), Up: state.Up, Loopback: state.Loopback,
	}
	for i, a := range state.Addresses[:min(len(state.Addresses), abi.MaxGIDs)] {
		reply.GIDs[i] = abi.GIDEntry{GID: abi.GIDOf(a.IP), Interface: uint32(a.Interface), VLAN: uint32(a.VLAN)}
	}
	return reply, nil
}

func (s *session) open(r abi.DeviceRequest) (abi.OpenReply, error) {
	d, err := s.device(r.Index)
	if err != nil {
		return abi.OpenReply{}, err
	}
	if s.dev != nil {
		return abi.OpenReply{}, abi.Refuse(unix.EBUSY, "this connection has a device open; make another connection")
	}
	if err := s.account.charge(d.openCost()); err != nil {
		return abi.OpenReply{}, err
	}
	s.dev = d
	if err := s.attach(); err != nil {
		s.detach()
		return abi.OpenReply{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sessions[s] = struct{}{}
	d.log.Debug("client opened the device", zap.Int32("pid", s.peer.Pid))
	return abi.OpenReply{Workers: uint32(len(d.workers))}, nil
}

// openCost covers the doorbells, their eventfds, the event channel and the client's memory.
func (d *Device) openCost() cost {
	return cost{
		resourceMappings: 1, resourceDescriptors: int64(len(d.workers)) + 2,
		resourceAddressSpace: wholePages(len(d.workers) * abi.DoorbellSize),
	}
}

// attach makes what every client of a device has, in the order that the reply lists it.
func (s *session) attach() (err error) {
	workers := s.dev.workers
	if s.events, err = s.newChannel(); err != nil {
		return err
	}
	if err = s.give(s.dev.statusFD); err != nil {
		return err
	}
	if s.bellMemory, err = s.share("doorbells", len(workers)*abi.DoorbellSize); err != nil {
		return err
	}
	shared := abi.ArrayAt[abi.Doorbell](s.bellMemory, len(workers))
	for i, w := range workers {
		b, err := w.addBell(&shared[i])
		if err != nil {
			return err
		}
		s.bells = append(s.bells, b)
		if err := s.give(int(b.kick)); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) detach() {
	for i, b := range s.bells {
		s.dev.workers[i].removeBell(b)
	}
	abi.Unmap(s.bellMemory)
	if s.events != nil {
		s.events.release(s)
	}
	s.account.refund(s.dev.openCost())
	s.dev, s.events, s.bells, s.bellMemory = nil, nil, nil, nil
}

func (s *session) close() {
	d := s.dev
	if d == nil {
		return
	}
	// Users go before what they use. Other clients get the lock in between.
	for _, h := range slices.SortedFunc(maps.Keys(s.objects), func(a, b abi.Handle) int {
		return cmp.Compare(s.objects[a].base().kind, s.objects[b].base().kind)
	}) {
		d.mu.Lock()
		s.remove(s.objects[h])
		d.mu.Unlock()
	}
	d.mu.Lock()
	delete(d.sessions, s)
	d.mu.Unlock()
	if s.memory != nil {
		abi.CloseAll(s.memory.fd)
	}
	s.detach()
	d.log.Debug("client left", zap.Int32("pid", s.peer.Pid))
}
