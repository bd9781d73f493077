package control

import (
	"encoding/json"
	"fmt"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport/ib"
)

const (
	maxFaultDelay = 10 * time.Second
	// captureLinger is how long a capture that has ended waits for its reader.
	captureLinger = 5 * time.Second
)

func init() {
	onDevice(abi.Capture, (*session).startCapture)
	onDevice(abi.SetFaults, (*session).setFaults)
	onDevice(abi.QueryFaults, func(s *session, _ abi.Empty) (abi.Faults, error) { return s.dev.Faults(), nil })
	onDevice(abi.SetPeerFaults, (*session).setPeerFaults)
	onDevice(abi.QueryPeerFaults, func(s *session, c abi.PeerCursor) (abi.PeerFaults, error) { return s.dev.PeerFaults(c.After), nil })
	onDevice(abi.FailQP, func(s *session, r abi.FailRequest) (abi.Empty, error) {
		cause := ib.CauseInjected
		if r.Undelivered {
			cause = ib.CauseLocalKey
		}
		return abi.Empty{}, s.dev.FailQP(r.QPN, cause, s.mayActFor)
	})
}

func (s *session) report(r abi.ReportRequest) (abi.Empty, error) {
	switch r.Kind {
	case abi.ReportDevices:
		return abi.Empty{}, giveListing(s, func(d *Device) []report.Device { return []report.Device{d.Describe()} })
	case abi.ReportQPs: // Other users' are hidden: with a QP's number and PSN, anyone could send to it as its peer.
		return abi.Empty{}, giveListing(s, func(d *Device) []report.QP { return d.QPs(s.mayActFor) })
	case abi.ReportStats:
		return abi.Empty{}, giveListing(s, func(d *Device) []report.Stats { return []report.Stats{d.Stats()} })
	default:
		return abi.Empty{}, abi.Refuse(unix.EOPNOTSUPP, "this rxed has no listing %d; upgrade it", r.Kind)
	}
}

// giveListing adds the rows of all devices to the reply, in a file since there may be very many.
func giveListing[T report.Row](s *session, list func(*Device) []T) error {
	s.server.listing.Lock()
	defer s.server.listing.Unlock()
	rows := []T{}
	for _, d := range s.server.Devices() {
		rows = append(rows, list(d)...)
	}
	text, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	mapping, err := s.share("listing", len(text))
	if err != nil {
		return err
	}
	copy(mapping, text)
	abi.Unmap(mapping)
	return nil
}

func (s *session) checkFaults(f abi.Faults) error {
	switch {
	case !s.privileged():
		return abi.Refuse(unix.EPERM, "faults hit every user's traffic; run as root or as rxed's own user, or start a private rxed --loopback")
	case f.Delay < 0 || f.Delay > int64(maxFaultDelay):
		return abi.Refuse(unix.EINVAL, "the delay is %v; use 0 to %v", time.Duration(f.Delay), maxFaultDelay)
	case max(f.Loss, f.Duplicate, f.Reorder) > abi.FaultScale:
		return abi.Refuse(unix.EINVAL, "a chance is above 100%%; lower it")
	}
	return nil
}

func (s *session) setFaults(f abi.Faults) (abi.Empty, error) {
	err := s.checkFaults(f)
	if err == nil {
		s.dev.SetFaults(f)
	}
	return abi.Empty{}, err
}

func (s *session) setPeerFaults(f abi.PeerFaults) (abi.Empty, error) {
	if err := s.checkFaults(f.Faults); err != nil {
		return abi.Empty{}, err
	}
	if peer := f.Peer.Addr(); !peer.IsValid() || peer.IsUnspecified() || peer.IsMulticast() {
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "no packet comes from that address; name one of the peer's own")
	}
	return abi.Empty{}, s.dev.SetPeerFaults(f)
}

// A capture is a running capture.
type capture struct {
	header
	stream captureStream
	stop   func()
}

// A captureStream is the way to a capture's reader. The capture's buffers last until it is closed.
type captureStream struct {
	*net.UnixConn
	account *account
}

var captureBuffers = cost{resourceHeap: nic.CaptureMemory}

func (c captureStream) Close() error {
	c.account.refund(captureBuffers)
	return c.UnixConn.Close()
}

func (s *session) startCapture(abi.Empty) (abi.Object, error) {
	if !s.privileged() {
		return abi.Object{}, abi.Refuse(unix.EPERM, "a capture shows every user's data; run as root or as rxed's own user")
	}
	c := &capture{}
	err := s.create(c, resourceChannels, nic.CaptureMemory, func() (err error) {
		if c.stream, err = s.newCaptureStream(); err != nil {
			return err
		}
		if c.stop, err = s.dev.Capture(c.stream); err != nil {
			_ = c.stream.Close() // The first error says more.
		}
		return err
	})
	return abi.Object{Handle: c.handle}, err
}

// newCaptureStream adds the reader's end to the reply.
func (s *session) newCaptureStream() (captureStream, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return captureStream{}, fmt.Errorf("make a socket pair: %w; raise rxed's limit on open files", err)
	}
	s.returned = append(s.returned, fds[1])
	conn, err := abi.AdoptSocket(fds[0])
	if err != nil {
		return captureStream{}, err
	}
	if err := s.account.charge(captureBuffers); err != nil {
		_ = conn.Close() // The first error says more.
		return captureStream{}, err
	}
	return captureStream{conn, s.account}, nil
}

func (c *capture) release(*session) error {
	_ = c.stream.SetWriteDeadline(time.Now().Add(captureLinger)) // It fails only if the writing has ended.
	c.stop()
	return nil
}
