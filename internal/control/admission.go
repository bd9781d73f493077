package control

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

const (
	// maxTurnedAway is how many connections beyond the limits may wait to be told so, and
	// helloPatience for how long. Nobody is charged for them.
	maxTurnedAway = 16
	helloPatience = 5 * time.Second

	// readerInterval is how often an ended session looks whether its last reply has been taken.
	readerInterval = 100 * time.Millisecond
)

// turnAway answers the first request with an error.
func (s *session) turnAway(reason error) {
	defer s.server.turnedAway.Add(-1)
	if s.server.turnedAway.Add(1) <= maxTurnedAway && s.conn.SetDeadline(time.Now().Add(helloPatience)) == nil {
		s.answer(reason)
	}
}

// replyUnread reports whether the client has yet to take the last reply. One that asks again before
// it has is disconnected: the kernel counts descriptors in unread messages against the sender's
// limit on open files, and past that limit the daemon could pass none to anybody.
func (s *session) replyUnread() (unread bool) {
	if raw, err := s.conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // It fails once the server has closed the socket.
			n, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
			unread = n > 0
		})
	}
	return unread
}

// awaitReader keeps a connection on its user's account for as long as a reply lies unread in it.
func (s *session) awaitReader() {
	_, _ = s.conn.CloseRead(), s.conn.CloseWrite() // The client sees the end meanwhile.
	for {
		// Requests that are left may hold descriptors, even the client's own end of this socket.
		request, err := s.conn.Read()
		if abi.CloseAll(request.FDs...); err != nil {
			break
		}
	}
	for s.replyUnread() {
		time.Sleep(readerInterval)
	}
}
