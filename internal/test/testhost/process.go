package testhost

import (
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// Patience bounds each wait. It is long because it only has to catch a hang.
	Patience = time.Minute

	stopGrace = 5 * time.Second
	logLimit  = 16 << 10 // bytes of one process's output that a failed test shows
)

// A Process is a command that is stopped when the test that started it ends. The test fails if
// the process reported a data race.
type Process struct {
	// Timeout bounds each wait on the process. It starts as [Patience].
	Timeout time.Duration

	name        string
	all, stdout output
	waitFor     cursor
	child       child
}

// A child is a running command, on this machine or in a guest.
type child interface {
	PID() int
	Done() <-chan struct{}
	Signal(syscall.Signal) error
	Status() int // valid once Done is closed
}

// Run runs a program in the host, requires it to succeed and returns its standard output.
func (h Host) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	return h.Start(t, program, args...).Success(t)
}

// Start starts a program in the host.
func (h Host) Start(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	return h.StartCmd(t, exec.Command(program, args...))
}

// StartCmd is [Host.Start] for a command with its own environment, input or user, and confines
// it to cpus if any are given. It sets the command's Stdout and Stderr.
func (h Host) StartCmd(t testing.TB, cmd *exec.Cmd, cpus ...int) *Process {
	t.Helper()
	p := newProcess(strings.Join(cmd.Args, " "))
	cmd.Stdout, cmd.Stderr = p.writers()
	started, err := h.Host.Start(cmd, cpus...)
	check(t, err)
	p.adopt(t, started)
	return p
}

func newProcess(name string) *Process {
	p := &Process{Timeout: Patience, name: name}
	p.waitFor.output = &p.all
	return p
}

func (p *Process) writers() (stdout, stderr io.Writer) {
	return io.MultiWriter(&p.stdout, &p.all), &p.all
}

func (p *Process) adopt(t testing.TB, c child) {
	p.child = c
	t.Cleanup(func() {
		if !p.end() {
			t.Errorf("%s: survived SIGKILL", p.name)
		}
		text := p.Output()
		if strings.Contains(text, "WARNING: DATA RACE") {
			t.Errorf("%s: reported a data race", p.name)
		}
		if t.Failed() && text != "" {
			t.Logf("output of %s:\n%s", p.name, abridge(text))
		}
	})
}

// abridge keeps both ends of a long text: a crash gives its cause first, and a log gives it last.
func abridge(text string) string {
	if len(text) <= logLimit {
		return text
	}
	return text[:logLimit/2] + "\n[...]\n" + text[len(text)-logLimit/2:]
}

// end stops the process, by force if need be, and reports whether it has gone.
func (p *Process) end() bool {
	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		if p.Exited() {
			return true
		}
		// Signalling fails only if the process has already gone.
		_ = p.child.Signal(s)
		_ = p.child.Signal(syscall.SIGCONT)
		if p.exitsWithin(stopGrace) {
			return true
		}
	}
	return false
}

func (p *Process) exitsWithin(d time.Duration) bool {
	select {
	case <-p.child.Done():
		return true
	case <-time.After(d):
		return false
	}
}

// PID returns the process's ID on the machine that runs it.
func (p *Process) PID() int { return p.child.PID() }

// Output returns what the process has printed so far, on both streams.
func (p *Process) Output() string { return p.all.String() }

// Stdout returns what the process has printed so far on its standard output.
func (p *Process) Stdout() string { return p.stdout.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.child.Done():
		return true
	default:
		return false
	}
}

// Signal sends a signal to the process.
func (p *Process) Signal(t testing.TB, s syscall.Signal) {
	t.Helper()
	if err := p.child.Signal(s); err != nil {
		t.Fatalf("%s: send %v: %v", p.name, s, err)
	}
}

// WaitFor waits until the process prints a match for a regular expression, on either stream,
// and returns the match and its groups. Each call goes on from the end of the last match.
func (p *Process) WaitFor(t testing.TB, pattern string) []string {
	t.Helper()
	match := p.next(&p.waitFor, regexp.MustCompile(pattern), p.Timeout)
	if match == nil {
		t.Fatalf("%s: did not print %q: %s", p.name, pattern, p.whySilent())
	}
	return match
}

// next returns the next match in a stream, or nil if the process exits or time runs out first.
func (p *Process) next(c *cursor, re *regexp.Regexp, limit time.Duration) []string {
	timeout := time.After(limit)
	for {
		exited := p.Exited() // Read first: after the exit, the text is complete.
		text, grown := c.output.since(c.offset)
		if at := re.FindStringIndex(text); at != nil {
			c.offset += at[1]
			return re.FindStringSubmatch(text)
		}
		if exited {
			return nil
		}
		select {
		case <-grown:
		case <-p.child.Done():
		case <-timeout:
			return nil
		}
	}
}

func (p *Process) whySilent() string {
	if p.Exited() {
		return fmt.Sprint("it exited with status ", p.child.Status())
	}
	return fmt.Sprint("waited ", p.Timeout)
}

// Wait waits for the process and returns its exit status, or 128 plus the signal that killed it.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	if !p.exitsWithin(p.Timeout) {
		t.Fatalf("%s: still running after %v", p.name, p.Timeout)
	}
	return p.child.Status()
}

// Success waits for the process, requires status 0 and returns its standard output.
func (p *Process) Success(t testing.TB) string {
	t.Helper()
	if status := p.Wait(t); status != 0 {
		t.Fatalf("%s: exited with status %d", p.name, status)
	}
	return p.Stdout()
}

// Stop sends SIGTERM and returns what [Process.Wait] does.
func (p *Process) Stop(t testing.TB) int {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	return p.Wait(t)
}

// Eventually polls until done returns true, and fails the test after [Patience].
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > Patience {
			t.Fatalf("waited %v for %s", Patience, what)
		}
	}
}
