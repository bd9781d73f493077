package control

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/nic/memory"
)

// A session is one client's connection, and owns all that the client has created.
type session struct {
	server  *Server
	conn    *abi.Conn
	creds   *unix.Ucred
	account *account
	greeted bool

	released        chan struct{} // Closed when the client has gone and its objects have too.
	staleIsENOENT   bool
	tally, ownTally *tally // The one that its QPs count towards, and the one that it reads.

	received, returned []int // The descriptors of the call in progress. All are closed after it.

	// From Open on:
	dev       *Device
	client    *nic.Client
	doorbells []byte

	sameProcess bool
	process     *memory.Process // Set by AttachMemory.
	deliveries  []byte

	objects    map[abi.Handle]object
	lastHandle abi.Handle
}

func newSession(srv *Server, conn *abi.Conn, creds *unix.Ucred, sameProcess bool) *session {
	return &session{
		server: srv, conn: conn, creds: creds, sameProcess: sameProcess,
		account: srv.quotas.account(creds.Uid), objects: map[abi.Handle]object{}, released: make(chan struct{}),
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

// onDevice registers a call that needs an open device.
func onDevice[Request, Reply comparable](c abi.Call[Request, Reply], f func(*session, Request) (Reply, error)) {
	onConnection(c, func(s *session, request Request) (reply Reply, err error) {
		if s.dev == nil {
			return reply, abi.Refuse(unix.ENODEV, "no device is open; open one first")
		}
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
		close(s.released)
		s.turnAway(err)
		return
	}
	for s.answer(nil) {
	}
	s.close()
	close(s.released)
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
	err = cmp.Or(refusal, err)
	if err == nil {
		reply.Body, err = s.call(request)
	}
	reply.FDs = s.returned
	if err != nil {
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

// privileged reports whether the client may act on what is not its own.
func (s *session) privileged() bool { return s.creds.Uid == 0 || int(s.creds.Uid) == os.Geteuid() }

// mayActFor reports whether the client may see and change a user's objects.
func (s *session) mayActFor(uid uint32) bool { return uid == s.creds.Uid || s.privileged() }

func (s *session) hello(r abi.HelloRequest) (abi.HelloReply, error) {
	if r.Version != abi.Version {
		return abi.HelloReply{}, abi.Refuse(unix.EPROTONOSUPPORT, "the client has ABI version %d and this rxed has %d; upgrade the older one", r.Version, abi.Version)
	}
	s.greeted = true
	return abi.HelloReply{Devices: uint32(len(s.server.Devices()))}, nil
}
