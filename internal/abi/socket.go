package abi

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// SocketPair returns the two ends of a new SOCK_SEQPACKET connection: one for this process to use,
// and a descriptor to hand on.
func SocketPair() (*net.UnixConn, int, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, -1, fmt.Errorf("make a socket pair: %w; raise the limit on open files", err)
	}
	conn, err := AdoptSocket(fds[0])
	if err != nil {
		CloseAll(fds[1])
		return nil, -1, err
	}
	return conn, fds[1], nil
}

// AdoptSocket takes over the descriptor of a Unix socket, also when it fails.
func AdoptSocket(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "rxed")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, fmt.Errorf("adopt a socket: %w", err)
	}
	return conn.(*net.UnixConn), nil
}

// Credentials returns those of the process at the other end of a socket.
func Credentials(socket *net.UnixConn) (creds *unix.Ucred, err error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { creds, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return creds, errors.Join(controlErr, err)
}
