package background

import (
	"errors"
	"fmt"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"
)

// The locks of a daemon, in the order in which they are taken.
const (
	usersLock = "users" // Shared by the commands that run on it.
	turnLock  = "turn"  // Held to start or stop it.
)

// onLoan is the file that marks a daemon which ends with its last user.
const onLoan = "loan"

// WatchCommand is the hidden command of rxe that calls [Daemon.Watch].
const WatchCommand = "watch-daemon"

func (d Daemon) lock(name string, how int) (*os.File, error) {
	file, err := os.OpenFile(d.file(name), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, cannotWrite(err)
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("lock %s: %w; point TMPDIR at a local folder", file.Name(), err)
	}
	return file, nil
}

// keep ends a loan, so that the daemon stays.
func (d Daemon) keep() error {
	if err := os.Remove(d.file(onLoan)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// A Hold keeps a daemon from ending for lack of users. It ends with its process at the latest.
type Hold struct {
	daemon Daemon
	users  *os.File
}

// Hold waits if the daemon is just ending. It need not be running.
func (d Daemon) Hold() (*Hold, error) {
	users, err := d.lock(usersLock, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	return &Hold{d, users}, nil
}

// Borrow starts the daemon unless it runs. It then ends with the last hold.
func (h *Hold) Borrow(flags []string) error {
	d := h.daemon
	turn, err := d.lock(turnLock, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer turn.Close()
	if d.Running() {
		return nil
	}
	if err := d.start(flags); err != nil {
		return err
	}
	if err := os.WriteFile(d.file(onLoan), nil, 0o600); err != nil {
		return cannotWrite(err)
	}
	return Detach(exec.Command("/proc/self/exe", WatchCommand, d.Socket))
}

// Release ends the hold. If it was the last on a borrowed daemon, that has gone when Release returns.
func (h *Hold) Release() error {
	if err := h.users.Close(); err != nil {
		return err
	}
	if err := h.daemon.giveBack(unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return err
	}
	users, err := h.daemon.lock(usersLock, unix.LOCK_SH) // The watcher may have come first.
	if err != nil {
		return err
	}
	return users.Close()
}

// Watch waits until a borrowed daemon has no users, and stops it. It covers for a last user that is killed.
func (d Daemon) Watch() error { return d.giveBack(0) }

func (d Daemon) giveBack(flags int) error {
	users, err := d.lock(usersLock, unix.LOCK_EX|flags)
	if err != nil {
		return err
	}
	defer users.Close()
	turn, err := d.lock(turnLock, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer turn.Close()
	if os.Remove(d.file(onLoan)) == nil {
		_, err = d.stop(unix.SIGTERM)
	}
	return err
}
