package dial

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxTempDir leaves room for a folder and a socket's name in a sockaddr_un.
const maxTempDir = 60

// TempDir returns a temporary folder whose path is short enough for sockets.
func TempDir() string {
	if dir := os.TempDir(); len(dir) <= maxTempDir && filepath.IsAbs(dir) {
		return dir
	}
	return "/tmp"
}

// OwnSocket returns where this user's own daemon listens, which rxe up starts.
func OwnSocket() string {
	return filepath.Join(TempDir(), fmt.Sprint("rxed-", os.Geteuid()), "rxed.sock")
}

// Find is [Socket] for a client. If no path is named and the system's daemon is absent or closed to
// this user, it returns that of the user's own daemon, if that runs.
func Find(path string) string {
	if path != "" || os.Getenv("RXED_SOCKET") != "" {
		return Socket(path)
	}
	own := OwnSocket()
	if CheckPrivate(filepath.Dir(own)) != nil {
		return DefaultSocket
	}
	if _, err := Listener(DefaultSocket); err == nil {
		return DefaultSocket
	}
	if daemon, err := Listener(own); err != nil || int(daemon.Uid) != os.Geteuid() {
		return DefaultSocket
	}
	return own
}

// CheckPrivate returns an error unless dir is a folder of this user's in which no other can put anything.
func CheckPrivate(dir string) error {
	var info unix.Stat_t
	switch err := unix.Lstat(dir, &info); {
	case err != nil:
		return &os.PathError{Op: "look at", Path: dir, Err: err}
	case int(info.Uid) != os.Geteuid():
		return fmt.Errorf("%s belongs to user %d, not to you; point TMPDIR at a folder of your own", dir, info.Uid)
	case info.Mode&unix.S_IFMT != unix.S_IFDIR:
		return fmt.Errorf("%s is not a folder; remove it", dir)
	case info.Mode&0o022 != 0:
		return fmt.Errorf("others may write to %s; remove it", dir)
	}
	return nil
}

// Listener returns the process that listens at a socket. It need not be able to answer.
func Listener(path string) (*unix.Ucred, error) {
	conn, err := connect(path)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return peerOf(conn)
}

func peerOf(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	var raw syscall.RawConn
	if raw, err = conn.SyscallConn(); err != nil {
		return nil, err
	}
	if err := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return nil, err
	}
	return peer, err
}
