package control

import (
	"errors"
	"maps"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// departurePatience bounds the wait for the clean-up after dead clients, which a stuck worker can hold up.
const departurePatience = 2 * time.Second

// afterDeparted makes a call that may take a port. The kernel frees a process's ports before anybody
// hears of its death, and a session ends a moment after that. So if the port is in use, this waits for
// the sessions whose clients are gone, and calls again.
func (s *session) afterDeparted(call func() error) error {
	if err := call(); !errors.Is(err, unix.EADDRINUSE) {
		return err
	}
	s.server.mu.Lock()
	sessions := maps.Clone(s.server.conns)
	s.server.mu.Unlock()
	delete(sessions, s.conn)
	timeout := time.After(departurePatience)
	for conn, released := range sessions {
		if !hungUp(conn) {
			continue
		}
		select {
		case <-released:
		case <-timeout:
			return call()
		}
	}
	return call()
}

func hungUp(conn *abi.Conn) (gone bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // It fails only once the session is over.
			var err error = unix.EINTR
			polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
			for errors.Is(err, unix.EINTR) {
				_, err = unix.Poll(polled, 0)
			}
			gone = polled[0].Revents != 0
		})
	}
	return gone
}
