package control

import (
	"errors"
	"os"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/internal/privilege"
)

func init() {
	onDevice(abi.AttachMemory, (*session).attachMemory)
	onDevice(abi.OfferGuard, (*session).offerGuard)
	onDevice(abi.OpenDeliveries, (*session).openDeliveries)
	onDevice(abi.Pause, func(s *session, r abi.PauseRequest) (abi.Empty, error) {
		s.client.SetPaused(r.Paused)
		return abi.Empty{}, nil
	})
}

var (
	errNotAttached = abi.Refuse(unix.EINVAL, "the device cannot reach the client's memory; attach /proc/self/mem first")
	deliveriesCost = cost{resourceMappings: 1, resourceAddressSpace: wholePages(abi.DeliveryMemorySize)}
)

// features returns what an OpenReply offers. A client in this process is reached without any copy.
func (s *session) features() uint32 {
	if s.sameProcess {
		return 0
	}
	return abi.FeatureCopies
}

func (s *session) attachMemory(abi.Empty) (_ abi.Empty, err error) {
	fd := -1
	switch {
	case s.process != nil:
		return abi.Empty{}, abi.Refuse(unix.EEXIST, "this connection has its memory attached; after a fork, make a new connection")
	case len(s.received) > 0:
		fd = s.received[0]
	}
	if s.process, err = memory.NewProcess(fd); err == nil {
		s.keep()
		s.client.Process.Store(s.process)
	}
	return abi.Empty{}, err
}

// offerGuard serves only the daemon's own user. The client chooses the guard, so it could get past that,
// and a daemon of root could then be led into a set-user-ID program.
func (s *session) offerGuard(r abi.GuardRequest) (_ abi.Empty, err error) {
	switch {
	case s.process == nil:
		return abi.Empty{}, errNotAttached
	case int(s.creds.Uid) != os.Geteuid() || s.creds.Uid != 0 && len(privilege.ToTrace.Missing()) == 0:
		err = abi.Refuse(unix.EACCES, "large copies go the slower way, through /proc/self/mem; run rxed as the program's user, without CAP_SYS_PTRACE")
	default:
		err = s.process.UseGuard(int(s.creds.Pid), r)
	}
	if errors.Is(err, unix.EPERM) && privilege.Exceeded(int(s.creds.Pid)) { // Naming the daemon to Yama would not help.
		err = abi.Refuse(unix.EACCES, "large copies go the slower way, through /proc/self/mem; give the program no capability that rxed lacks")
	}
	if err != nil && !s.server.saidSlow.Swap(true) {
		s.server.log.Info("a client cannot be reached by its pid; rxe qps shows any others", zap.Int32("pid", s.creds.Pid), zap.Error(err))
	}
	return abi.Empty{}, err
}

func (s *session) openDeliveries(abi.Empty) (_ abi.Empty, err error) {
	switch {
	case s.process == nil:
		return abi.Empty{}, errNotAttached
	case s.deliveries != nil:
		return abi.Empty{}, abi.Refuse(unix.EEXIST, "this connection has a delivery log; use that")
	case len(s.received) == 0:
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "the delivery log's memory is missing; pass a memfd")
	}
	if err := s.account.charge(deliveriesCost); err != nil {
		return abi.Empty{}, err
	}
	if s.deliveries, err = s.ringMemory("delivery log", abi.DeliveryMemorySize); err != nil {
		s.account.refund(deliveriesCost)
		return abi.Empty{}, err
	}
	s.process.UseDeliveries(s.deliveries)
	return abi.Empty{}, nil
}

// detachMemory follows the end of the session's regions.
func (s *session) detachMemory() {
	if s.process != nil {
		s.process.Close()
	}
	if s.deliveries != nil {
		abi.Unmap(s.deliveries)
		s.account.refund(deliveriesCost)
	}
	s.process, s.deliveries = nil, nil
}
