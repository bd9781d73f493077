package verbs

import (
	"errors"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
)

// Errors for errors.Is. A refusal by the device wraps the errno that libibverbs would return, and
// a failed completion wraps its [Status].
var (
	// ErrNoDaemon means that nothing listens on the control socket.
	ErrNoDaemon = dial.ErrNoDaemon
	// ErrDeviceLost means that the daemon has stopped. All that is left to do is to close.
	ErrDeviceLost = abi.ErrDisconnected
	// ErrClosed means that the object, or its device, has been closed.
	ErrClosed = errors.New("the object or its device is closed")
	// ErrQueueFull means that a batch did not fit, and that none of it was posted.
	ErrQueueFull = errors.New("the work queue is full; poll for completions first, or make it deeper")
	// ErrOverrun means that a CQ has overflowed, and that the QPs that use it have failed.
	ErrOverrun = errors.New("the completion queue has overflowed; make it deeper or poll it sooner")

	// ErrInvalid means that an argument or the object's state is wrong. Nothing has changed.
	ErrInvalid error = syscall.EINVAL
	// ErrBusy means that another object uses this one.
	ErrBusy error = syscall.EBUSY
)

func invalid(text string) error { return &abi.Error{Errno: syscall.EINVAL, Text: text} }
