// Package background starts and stops an rxed that outlives the command which started it.
//
// There is no pid file to go stale: the kernel tells who listens at the socket. The log, the flags and
// the locks are files beside that.
package background

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/dial"
)

const (
	startTimeout = 30 * time.Second
	startPoll    = 5 * time.Millisecond
)

// A Daemon is an rxed that may be running. Its socket is in a folder that only this user can write to.
type Daemon struct {
	Socket string
	Env    []string // Nil is this process's.
}

// Own returns this user's own daemon, and makes its folder.
func Own() (Daemon, error) {
	d := Daemon{Socket: dial.OwnSocket()}
	dir := filepath.Dir(d.Socket)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return d, cannotWrite(err)
	}
	return d, dial.CheckPrivate(dir)
}

func cannotWrite(err error) error {
	return fmt.Errorf("%w; point TMPDIR at a folder that you can write to", err)
}

// Log returns the path of the daemon's log, which each start empties.
func (d Daemon) Log() string { return d.file("log") }

func (d Daemon) file(kind string) string { return strings.TrimSuffix(d.Socket, "sock") + kind }

// Running reports whether something listens at the socket.
func (d Daemon) Running() bool {
	_, err := dial.Listener(d.Socket)
	return err == nil
}

// Up starts the daemon with rxed's flags, unless it runs with those already. It then stays until Down.
func (d Daemon) Up(flags []string) (started bool, err error) {
	turn, err := d.lock(turnLock, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer turn.Close()
	if !d.Running() {
		return true, d.start(flags)
	}
	if running, _ := os.ReadFile(d.file("flags")); string(running) != canonical(flags) {
		return false, fmt.Errorf("your rxed is up already, with other flags (%s); run rxe down first", running)
	}
	return false, d.keep()
}

// canonical gives the same text for flags that differ only in their order and their use of "=".
func canonical(flags []string) string {
	each := strings.Split(" "+strings.Join(flags, " "), " --")
	for i := range each {
		each[i] = strings.Replace(each[i], "=", " ", 1)
	}
	name := func(flag string) string {
		name, _, _ := strings.Cut(flag, " ")
		return name
	}
	// The order of a repeated flag counts: that of --iface gives the devices their names.
	slices.SortStableFunc(each, func(a, b string) int { return strings.Compare(name(a), name(b)) })
	return strings.TrimSpace(strings.Join(each, " --"))
}

// start returns once clients can connect. The caller has the turn.
func (d Daemon) start(flags []string) error {
	program, err := findRxed()
	if err != nil {
		return err
	}
	log, err := os.OpenFile(d.Log(), os.O_CREATE|os.O_TRUNC|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return cannotWrite(err)
	}
	defer log.Close()
	if err := errors.Join(os.WriteFile(d.file("flags"), []byte(canonical(flags)), 0o600), d.keep()); err != nil {
		return cannotWrite(err)
	}
	_ = os.Remove(d.Socket) // Nobody listens there. If it stays, rxed says why.
	cmd := exec.Command(program, slices.Concat([]string{"--socket", d.Socket}, flags)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = d.Env, log, log
	cmd.Env = append(cmd.Environ(), "NOTIFY_SOCKET=") // It is not the service that a manager may be waiting for.
	if err := Detach(cmd); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for timeout := time.After(startTimeout); !d.answers(); {
		select {
		case err := <-ended:
			return fmt.Errorf("rxed did not start: %s", d.lastWords(err))
		case <-timeout:
			_ = cmd.Process.Kill() // It fails only if rxed has just ended.
			return fmt.Errorf("rxed did not start within %v; read %s", startTimeout, d.Log())
		case <-time.After(startPoll):
		}
	}
	return nil
}

func (d Daemon) answers() bool {
	conn, _, err := dial.Connect(dial.Options{Socket: d.Socket})
	return err == nil && conn.Close() == nil
}

// lastWords returns the error with which rxed ended.
func (d Daemon) lastWords(exit error) string {
	log, _ := os.ReadFile(d.Log()) // Without it there is still the exit status.
	for line := range strings.Lines(string(log)) {
		switch words, found := strings.CutPrefix(strings.TrimSpace(line), "rxed: "); {
		case found && strings.Contains(words, "; "): // It has its remedy.
			return words
		case found:
			return words + "; see rxed --help"
		}
	}
	return fmt.Sprintf("it ended (%v); read %s", exit, d.Log())
}

// Down stops the daemon with a signal, and returns when it has gone.
func (d Daemon) Down(s syscall.Signal) (stopped bool, err error) {
	turn, err := d.lock(turnLock, unix.LOCK_EX)
	if err != nil {
		return false, err
	}
	defer turn.Close()
	return d.stop(s)
}

func (d Daemon) stop(s syscall.Signal) (stopped bool, err error) {
	listener, err := dial.Listener(d.Socket)
	switch {
	case errors.Is(err, dial.ErrNoDaemon):
		return false, nil
	case err != nil:
		return false, err
	case listener.Pid == 0:
		return false, fmt.Errorf("the rxed at %s runs in another container; stop it there", d.Socket)
	}
	return true, End(int(listener.Pid), s)
}

// findRxed returns the rxed that was installed with this program.
func findRxed() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find rxe's own path: %w; mount /proc", err)
	}
	program := filepath.Join(self, "../rxed")
	if _, err := os.Stat(program); err != nil {
		return "", fmt.Errorf("%w; install rxed in the same folder as rxe", err)
	}
	return program, nil
}
