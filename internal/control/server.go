// Package control serves devices to clients: sessions on a socket, the handles of their objects, and
// each user's quota.
//
// A session runs on one goroutine, and owns all that its client has made. It shares with other sessions
// only the quotas and the device, so a call that waits delays no other client.
package control

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
)

// A Server answers the control connections of some devices.
type Server struct {
	log    *zap.Logger
	quotas quotas

	listing    sync.Mutex   // A listing takes much heap, so one is made at a time.
	turnedAway atomic.Int32 // Connections that wait for their refusal.
	saidSlow   atomic.Bool  // The log has told of a client that is copied for the slower way.

	mu      sync.Mutex
	devices []*Device                   // Replaced, and never modified.
	conns   map[*abi.Conn]chan struct{} // Each is closed once the session has freed its objects.
	tallies map[abi.TallyID]*tally
	closed  bool
	serving sync.WaitGroup
}

// NewServer returns a server that takes over the devices.
func NewServer(log *zap.Logger, devices ...*nic.Device) *Server {
	srv := &Server{log: log, conns: map[*abi.Conn]chan struct{}{}, tallies: map[abi.TallyID]*tally{}}
	for _, d := range devices {
		srv.devices = append(srv.devices, newDevice(d))
	}
	return srv
}

// Devices returns the devices with the counts of their clients' objects.
func (srv *Server) Devices() []*Device {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	return srv.devices
}

// Replace takes over a device in the place of another, whose clients it disconnects and which it closes.
// It must not run beside Close.
func (srv *Server) Replace(index int, next *nic.Device) error {
	srv.mu.Lock()
	old := srv.devices[index]
	srv.devices = slices.Clone(srv.devices)
	srv.devices[index] = newDevice(next)
	for conn := range old.conns {
		_ = conn.Close()
	}
	srv.mu.Unlock()
	old.Interrupt()
	old.sessions.Wait()
	return old.Close()
}

// enter returns a device, which is not closed before leave.
func (srv *Server) enter(conn *abi.Conn, index uint32) *Device {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	d := srv.devices[index]
	d.sessions.Add(1)
	d.conns[conn] = struct{}{}
	return d
}

func (srv *Server) leave(conn *abi.Conn, d *Device) {
	srv.mu.Lock()
	defer srv.mu.Unlock()
	delete(d.conns, conn)
	d.sessions.Done()
}

// Serve accepts clients until the listener is closed.
func (srv *Server) Serve(l *net.UnixListener) {
	for {
		conn, err := l.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			srv.log.Warn("cannot accept a client; raise the limit on open files", zap.Error(err))
			time.Sleep(100 * time.Millisecond)
		default:
			srv.adopt(conn, false)
		}
	}
}

// Connect returns a connection for a client in this process, whose registered memory is then
// reached directly.
func (srv *Server) Connect() (*net.UnixConn, error) {
	ours, fd, err := abi.SocketPair()
	if err != nil {
		return nil, err
	}
	srv.adopt(ours, !raceDetector)
	return abi.AdoptSocket(fd)
}

func (srv *Server) adopt(socket *net.UnixConn, sameProcess bool) {
	conn := abi.NewConn(socket)
	creds, err := abi.Credentials(socket)
	srv.mu.Lock()
	defer srv.mu.Unlock()
	if err != nil || srv.closed {
		_ = conn.Close()
		return
	}
	s := newSession(srv, conn, creds, sameProcess)
	srv.conns[conn] = s.released
	srv.serving.Go(func() {
		s.serve()
		_ = conn.Close()
		srv.mu.Lock()
		defer srv.mu.Unlock()
		delete(srv.conns, conn)
		if s.ownTally != nil {
			delete(srv.tallies, s.ownTally.id)
		}
	})
}

// Close disconnects every client, frees all that they owned, and closes the devices.
func (srv *Server) Close() (err error) {
	srv.mu.Lock()
	srv.closed = true
	for conn := range srv.conns {
		_ = conn.Close()
	}
	srv.mu.Unlock()
	for _, d := range srv.devices {
		d.Interrupt()
	}
	srv.serving.Wait()
	for _, d := range srv.devices {
		if closeErr := d.Close(); closeErr != nil {
			err = errors.Join(err, fmt.Errorf("close %s: %w", d.Name(), closeErr))
		}
	}
	return err
}
