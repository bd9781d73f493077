package launch

import (
	"errors"
	"fmt"
	"io"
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
	StatusFailed    = 125 // Of rxe itself.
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

// relay writes each signal to the line as a byte.
func relay(signals <-chan os.Signal, line io.Writer) {
	for s := range signals {
		_, _ = line.Write([]byte{byte(s.(syscall.Signal))}) // It fails only if the command has just ended.
	}
}

// supervise runs a command to its end, and passes on to it the signals that come by the line.
// It adopts the command's orphans.
func supervise(command, env []string, line io.Reader) (int, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return StatusFailed, fmt.Errorf("adopt the command's orphans: %w; allow prctl", err)
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = env, os.Stdin, os.Stdout, os.Stderr
	if why := obstacle(cmd.Path); cmd.Err == nil && why != "" {
		fmt.Fprintln(os.Stderr, "rxe:", cmd.Path, why)
	}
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

	signals, ended := readSignals(line), make(chan syscall.WaitStatus)
	go func() { ended <- reapUntil(cmd.Process.Pid) }()
	for {
		select {
		case s := <-signals:
			if !fromKeyboard(s, cmd.Process.Pid) {
				_ = cmd.Process.Signal(s) // It fails only if the command has just ended.
			}
		case status := <-ended:
			return shellStatus(status), nil
		}
	}
}

// readSignals gives SIGKILL when the line ends, since only that ends the first process early.
func readSignals(line io.Reader) <-chan syscall.Signal {
	signals := make(chan syscall.Signal)
	go func() {
		for number := make([]byte, 1); ; signals <- syscall.Signal(number[0]) {
			if _, err := line.Read(number); err != nil {
				signals <- unix.SIGKILL
				return
			}
		}
	}()
	return signals
}

// reapUntil waits for children until one of them has ended, or until none is left. It does not block
// in wait4, which could stall a private device: see maxOrdinarySleep in package runner.
func reapUntil(pid int) (status syscall.WaitStatus) {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	defer signal.Stop(exits)
	for {
		switch got, err := syscall.Wait4(-1, &status, unix.WNOHANG, nil); {
		case got == 0:
			<-exits
		case got == pid, errors.Is(err, unix.ECHILD):
			return status
		}
	}
}

func hasChildren() bool {
	for {
		if got, err := syscall.Wait4(-1, nil, unix.WNOHANG, nil); got <= 0 {
			return err == nil
		}
	}
}

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return statusSignal + int(status.Signal())
	}
	return status.ExitStatus()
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
