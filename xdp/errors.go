package xdp

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

func explainSocket(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("open AF_XDP socket: %w: run as root, or grant CAP_NET_RAW", err)
	case errors.Is(err, unix.EAFNOSUPPORT):
		return fmt.Errorf("open AF_XDP socket: %w: use a kernel with CONFIG_XDP_SOCKETS, and allow AF_XDP in any sandbox", err)
	case errors.Is(err, unix.EMFILE):
		return fmt.Errorf("open AF_XDP socket: %w: raise the limit (ulimit -n), or use fewer queues", err)
	}
	return fmt.Errorf("open AF_XDP socket: %w", err)
}

func explainUMEM(err error, size int) error {
	var limit unix.Rlimit
	if !errors.Is(err, unix.ENOBUFS) || unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return fmt.Errorf("register UMEM of %d KiB: %w", size>>10, err)
	}
	return fmt.Errorf("register UMEM: %w: locking %d KiB more would pass this user's memlock "+
		"limit of %d KiB; raise it (ulimit -l) or grant CAP_IPC_LOCK", err, size>>10, limit.Cur>>10)
}

func explainBind(err error, c Config) error {
	var advice string
	switch {
	case errors.Is(err, unix.EBUSY):
		advice = "another AF_XDP socket has the queue; stop its owner (ss --xdp -p)"
	case c.ZeroCopy && (errors.Is(err, unix.EOPNOTSUPP) || errors.Is(err, unix.EINVAL)):
		advice = "the driver offers no zero-copy on this queue; use copy mode"
	case errors.Is(err, unix.EINVAL):
		advice = "the interface has no such queue; list its queues (ethtool -l)"
	default:
		advice = "check that the interface exists and is up (ip link)"
	}
	return fmt.Errorf("bind AF_XDP socket to queue %d: %w: %s", c.Queue, err, advice)
}
