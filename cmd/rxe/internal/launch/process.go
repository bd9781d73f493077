package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// The exit statuses that are not the command's own, as env and timeout have them.
const (
	statusFailed    = 125
	statusCannotRun = 126
	statusNotFound  = 127
	statusSignal    = 128 // Plus the signal's number.
)

// catchSignals leaves alone those that are ignored, as under nohup, so that the command ignores them too.
func catchSignals() <-chan os.Signal {
	relayed := []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}
	signals := make(chan os.Signal, len(relayed))
	for _, s := range relayed {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	return signals
}

// supervise runs a command to its end and passes signals on to it.
func supervise(command, env []string, signals <-chan os.Signal) (int, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	// The kernel passes SIGKILL on, when the thread that started the command ends.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	switch err := cmd.Start(); {
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return statusNotFound, fmt.Errorf("%w; check the command's name, or install it", err)
	case err != nil:
		return statusCannotRun, fmt.Errorf("%w; check that the command is a program", err)
	}

	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			if !fromKeyboard(s, cmd.Process.Pid) {
				_ = cmd.Process.Signal(s) // It fails only if the command has just ended.
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return statusFailed, err
			}
			if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return statusSignal + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}

// fromKeyboard reports whether a signal is one that the terminal has sent to the command as well.
// Programs such as mpirun take a second one as the order to skip their clean-up.
func fromKeyboard(s os.Signal, command int) bool {
	if s != unix.SIGINT && s != unix.SIGQUIT {
		return false
	}
	if group, err := unix.Getpgid(command); err != nil || group != unix.Getpgrp() {
		return false
	}
	// The standard streams may all be redirected.
	terminal, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		terminal = unix.Stdin // A sandbox may have a terminal and no such file.
	} else {
		defer unix.Close(terminal)
	}
	foreground, err := unix.IoctlGetUint32(terminal, unix.TIOCGPGRP)
	return err == nil && int(foreground) == unix.Getpgrp()
}
