// Package alarm has the eventfd with which one thread ends another's sleep.
package alarm

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// An Alarm is a descriptor that is readable while it is set.
type Alarm int

// New returns an alarm that is not set.
func New() (Alarm, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return -1, fmt.Errorf("make an eventfd: %w; raise the limit on open files", err)
	}
	return Alarm(fd), nil
}

// Set makes the descriptor readable.
func (a Alarm) Set() {
	one := [8]byte{1}
	_, _ = unix.Write(int(a), one[:]) // It fails only if it is set already.
}

// Clear undoes Set.
func (a Alarm) Clear() {
	var count [8]byte
	_, _ = unix.Read(int(a), count[:]) // It fails only if it is clear already.
}

// Close releases the descriptor.
func (a Alarm) Close() { _ = unix.Close(int(a)) }
