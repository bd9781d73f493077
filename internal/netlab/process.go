package netlab

import (
	"cmp"
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Process is a running command that the kernel kills if this process dies.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start starts cmd inside the host, confined to cpus if any are given. A nil host stands for
// the caller's own namespace, which needs no privilege. Use [Process.Wait], not cmd.Wait.
func (h *Host) Start(cmd *exec.Cmd, cpus ...int) (*Process, error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	cmd.WaitDelay = cmp.Or(cmd.WaitDelay, time.Second) // An orphan may hold the output pipes open.
	start := func() error { return Pinned(cpus, cmd.Start) }

	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Pdeathsig fires when the thread that forked exits, so hold it for the child's whole life.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		if h == nil {
			started <- start()
		} else {
			started <- h.Do(start)
		}
		p.err = cmd.Wait()
		close(p.done)
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return p, nil
}

// Pinned calls f with the caller's thread confined to cpus, or as it is if there are none.
func Pinned(cpus []int, f func() error) error {
	if len(cpus) == 0 {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return fmt.Errorf("read the CPU affinity: %w", err)
	}
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin to CPUs %v: %w; choose CPUs that this process may use", cpus, err)
	}
	defer func() { _ = unix.SchedSetaffinity(0, &before) }() // It was valid a moment ago.
	return f()
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal to the process.
func (p *Process) Signal(s syscall.Signal) error { return p.cmd.Process.Signal(s) }

// Done is closed once the process has exited and its output has been copied.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for the process and returns what [exec.Cmd.Wait] did. It may be called many times.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Status waits for the process and returns its exit status, or 128 plus the signal that killed it.
func (p *Process) Status() int {
	<-p.done
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and SIGKILL after grace, and returns what [Process.Wait] does.
func (p *Process) Stop(grace time.Duration) error {
	// Signalling fails only if the process has already gone.
	_ = p.Signal(syscall.SIGTERM)
	_ = p.Signal(syscall.SIGCONT)
	select {
	case <-p.done:
	case <-time.After(grace):
		_ = p.Signal(syscall.SIGKILL)
	}
	return p.Wait()
}
