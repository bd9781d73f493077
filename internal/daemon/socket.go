package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxSocketPath is what a sockaddr_un holds.
const maxSocketPath = 107

// A controlSocket is the listening socket, and the lock that makes its path this daemon's. The
// lock ends with the process, which tells a socket left by a crash from one in use.
type controlSocket struct {
	listener *net.UnixListener
	lock     *os.File
}

// listen makes a socket for this user and root, and for a group too unless its name is empty.
func listen(path, group string) (*controlSocket, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the socket path %s is longer than %d bytes; choose a shorter one with --socket", path, maxSocketPath)
	}
	lock, err := takeLock(path)
	if err != nil {
		return nil, err
	}
	s := &controlSocket{lock: lock}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // If it stays, listening fails.
	}
	if s.listener, err = listenPrivately(path); err != nil {
		return nil, errors.Join(fmt.Errorf("%w; choose another path with --socket", err), s.unlock())
	}
	if group != "" {
		if err := admit(path, group); err != nil {
			return nil, errors.Join(err, s.listener.Close(), s.unlock())
		}
	}
	return s, nil
}

func takeLock(path string) (*os.File, error) {
	err := os.MkdirAll(filepath.Dir(path), 0o755)
	for err == nil {
		var lock *os.File
		if lock, err = os.OpenFile(path+".lock", os.O_CREATE|os.O_RDWR|unix.O_NOFOLLOW, 0o600); err != nil {
			break
		}
		if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
			_ = lock.Close()
			return nil, fmt.Errorf("another rxed is listening at %s; stop it, or choose another path with --socket", path)
		}
		// A daemon that was just stopping may have removed the file after it was opened here.
		held, heldErr := lock.Stat()
		if named, err := os.Stat(lock.Name()); heldErr != nil || err == nil && os.SameFile(held, named) {
			return lock, nil
		}
		_ = lock.Close()
	}
	return nil, fmt.Errorf("make the control socket: %w; run as root, or choose a path that you can write to with --socket", err)
}

// listenPrivately makes a socket that only its owner can connect to, from the first moment: the
// file gets the mode that the socket had before it was bound.
func listenPrivately(path string) (*net.UnixListener, error) {
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) (err error) {
		controlErr := c.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	l, err := config.Listen(context.Background(), "unixpacket", path)
	if err != nil {
		return nil, err
	}
	return l.(*net.UnixListener), nil
}

func (s *controlSocket) unlock() error {
	err := os.Remove(s.lock.Name())
	if errors.Is(err, fs.ErrPermission) {
		err = nil // Root without its capabilities, in another user's folder. What stays hinders no restart.
	}
	return errors.Join(err, s.lock.Close())
}
