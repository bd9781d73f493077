package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/cmd/rxe/internal/background"
	"github.com/rxed/rxed/internal/dial"
)

// SweepCommand is the hidden command of rxe that calls [Sweep].
const SweepCommand = "sweep-lab"

// startSweeper starts the process that ends a lab once its standard input closes, as that does
// however this process ends. It keeps the claim until then.
func startSweeper(dir string, claim *os.File) (end func() error, err error) {
	var complaints strings.Builder
	sweeper := exec.Command("/proc/self/exe", SweepCommand, dir)
	sweeper.ExtraFiles, sweeper.Stderr = []*os.File{claim}, &complaints
	sweeper.Env = append(os.Environ(), dial.LabVariable+"=") // A lab around this one must let it finish.
	lifeline, err := sweeper.StdinPipe()
	if err == nil {
		err = background.Detach(sweeper)
	}
	return func() error {
		if err := errors.Join(lifeline.Close(), sweeper.Wait()); err != nil {
			return fmt.Errorf("clean up %s: %w: %s", dir, err, strings.TrimSpace(complaints.String()))
		}
		return nil
	}, err
}

// Sweep waits for the end of the lifeline. It then ends what was started in a lab, and removes its folder.
func Sweep(dir string, lifeline io.Reader) error {
	if !strings.HasPrefix(filepath.Base(dir), "rxe-lab-") {
		return fmt.Errorf("%s is not a lab's folder; leave this command to rxe lab", dir)
	}
	_, _ = io.Copy(io.Discard, lifeline) // An error ends it too.
	var err error
	const rounds = 10 // A process may start another as it ends.
	for range rounds {
		pids := members(dir)
		if len(pids) == 0 {
			break
		}
		failures := make([]error, len(pids))
		var ending sync.WaitGroup
		for i, pid := range pids {
			ending.Go(func() { failures[i] = background.End(pid, unix.SIGTERM) })
		}
		ending.Wait()
		err = errors.Join(failures...)
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// members returns the lab's daemons, and the processes that were started with it in their environment.
func members(dir string) (pids []int) {
	sockets, _ := os.ReadDir(dir) // The command may have removed it.
	for _, file := range sockets {
		if listener, err := dial.Listener(filepath.Join(dir, file.Name())); err == nil && listener.Pid > 0 {
			pids = append(pids, int(listener.Pid))
		}
	}
	all, _ := procfs.AllProcs() // The lab could not have started without /proc.
	for _, p := range all {
		if env, _ := p.Environ(); slices.Contains(env, dial.LabVariable+"="+dir) { // Other users' cannot be read.
			pids = append(pids, p.PID)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}
