package background

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

const (
	// grace is how long a process has to act on a signal.
	grace   = 5 * time.Second
	endPoll = 2 * time.Millisecond

	firstExtraFile = 3 // It follows the standard streams.
)

// Detach starts a command in a session of its own, with none of the descriptors that this process
// has inherited: whoever reads such a pipe would wait for the command.
func Detach(cmd *exec.Cmd) error {
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return fmt.Errorf("%w; mount /proc", err)
	}
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		for firstExtraFile+len(cmd.ExtraFiles) <= fd {
			cmd.ExtraFiles = append(cmd.ExtraFiles, nil) // A nil entry is closed in the child.
		}
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w; check the installation, and the limit on processes", err)
	}
	return nil
}

// End sends a process a signal, and SIGKILL if that does not end it. It returns when the process has gone.
func End(pid int, first syscall.Signal) error {
	process, err := os.FindProcess(pid) // From here on the number cannot come to mean another process.
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }() // It cannot fail on Linux.
	for _, s := range []syscall.Signal{first, unix.SIGKILL} {
		if err := process.Signal(s); err != nil && !errors.Is(err, os.ErrProcessDone) {
			return fmt.Errorf("stop process %d: %w; run as its user", pid, err)
		}
		_ = process.Signal(unix.SIGCONT) // It may be stopped, or gone.
		for start := time.Now(); time.Since(start) < grace; time.Sleep(endPoll) {
			if gone(pid) {
				return nil
			}
		}
	}
	return fmt.Errorf("process %d has survived SIGKILL; look in the kernel's log for what it waits on", pid)
}

// gone is also true of a process that nobody reaps, as in a container without an init.
func gone(pid int) bool {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return true
	}
	stat, err := process.Stat()
	return err != nil || stat.State == "Z" && stat.NumThreads == 1
}
