// Package launch runs a program on the drop-in libraries.
//
// That takes two processes. The keeper is the command's parent, and holds what the command needs: the
// view of the devices, and a private daemon if there is no other. It stays until the last of the
// command's descendants has ended, and then removes its one temporary folder. The process that the
// user started passes signals on to it, and ends when the command does.
package launch

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// KeeperFlag is the flag of "rxe run" that makes it the keeper. Its value is a descriptor, on which
// each byte that arrives is a signal, and one that leaves is the exit status.
const KeeperFlag = "keeper"

// Config says what to run.
type Config struct {
	Command       []string
	Socket        string // Of the daemon, if the user has named one.
	ExpectTraffic bool
}

// Run runs the command with this process's standard streams, and returns its exit status as
// a shell would. It must be called from "rxe run", which it starts again as the keeper.
func Run(c Config) (status int, err error) {
	signals := catchSignals()
	keeper, line, err := startKeeper(c)
	if err != nil {
		return StatusFailed, err
	}
	go relay(signals, line)
	var early [1]byte
	if n, _ := line.Read(early[:]); n > 0 { // The keeper stays on.
		return int(early[0]), nil
	}
	if err := keeper.Wait(); keeper.ProcessState == nil {
		return StatusFailed, err
	}
	return shellStatus(keeper.ProcessState.Sys().(syscall.WaitStatus)), nil
}

func startKeeper(c Config) (*exec.Cmd, *os.File, error) {
	self, err := ownPath()
	if err != nil {
		return nil, nil, err
	}
	// The keeper's end keeps its number, so as not to displace a descriptor that the command is to inherit.
	// Neither end blocks, so that Go's poller does the waiting and no thread stays in a system call.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w; raise the limit on open files", err)
	}
	unix.CloseOnExec(ends[0])
	defer unix.Close(ends[1])
	flags := []string{"run", fmt.Sprint("--", KeeperFlag, "=", ends[1]), "--socket=" + c.Socket, fmt.Sprint("--expect-traffic=", c.ExpectTraffic), "--"}
	keeper := exec.Command(self, slices.Concat(flags, c.Command)...)
	keeper.Stdin, keeper.Stdout, keeper.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := keeper.Start(); err != nil {
		return nil, nil, fmt.Errorf("start rxe a second time: %w; check the limit on processes", err)
	}
	return keeper, os.NewFile(uintptr(ends[0]), "keeper"), nil
}

func ownPath() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find rxe's own path: %w; mount /proc", err)
	}
	return path, nil
}
