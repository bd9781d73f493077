package launch

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/cmd/rxe/internal/view"
	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/dial"
)

// Keep is the keeper, whose line to the first process is a descriptor. It returns the command's
// exit status. With an error, the status says whether the command or Keep itself is at fault.
func Keep(c Config, fd int) (status int, err error) {
	catchSignals() // From here on, no signal skips the clean-up. Those for the command come by the line.
	unix.CloseOnExec(fd)
	line := os.NewFile(uintptr(fd), "rxe run")
	libraries, err := findLibraries()
	if err != nil {
		return StatusFailed, err
	}
	root, err := makeRoot()
	if err != nil {
		return StatusFailed, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	socket, err := filepath.Abs(dial.Socket(c.Socket)) // The command may change its folder.
	if err != nil {
		return StatusFailed, err
	}
	devices, err := view.Start(root, socket)
	if named := c.Socket != "" || os.Getenv("RXED_SOCKET") != ""; !named && errors.Is(err, dial.ErrNoDaemon) {
		socket = filepath.Join(root, "rxed.sock")
		var private *daemon.Daemon
		if private, err = startPrivate(socket); err != nil {
			return StatusFailed, err
		}
		defer func() { err = errors.Join(err, private.Close()) }()
		devices, err = view.Start(root, socket)
	}
	if err != nil {
		return StatusFailed, err
	}
	defer devices.Close()

	env, err := environment(libraries, root, socket)
	if err != nil {
		return StatusFailed, err
	}
	if c.ExpectTraffic {
		status, err = superviseWithTraffic(c.Command, env, line, socket)
	} else {
		status, err = supervise(c.Command, env, line)
	}
	if hasChildren() {
		if err != nil {
			fmt.Fprintln(os.Stderr, "rxe:", err)
		}
		stayBehind(line, status)
	}
	return status, err
}

func startPrivate(socket string) (*daemon.Daemon, error) {
	private, err := daemon.Start(daemon.Config{Loopback: true, Socket: socket, Workers: 1, Log: zap.NewNop()})
	if err != nil {
		return nil, fmt.Errorf("start a private daemon: %w", err)
	}
	fmt.Fprintln(os.Stderr, "rxe: no rxed is running, so this command gets a private loopback device, which reaches no other host")
	return private, nil
}

// stayBehind lets the first process end, and waits for SIGTERM or the end of the last descendant.
func stayBehind(line *os.File, status int) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, unix.SIGTERM)
	_, _ = unix.Setsid() // It fails only for a group's leader, which the keeper never is.
	_ = os.Chdir("/")
	releaseInherited()
	_, _ = line.Write([]byte{byte(status)}) // It fails only if the first process has been killed.
	ended := make(chan struct{})
	go func() {
		reapUntil(0)
		close(ended)
	}()
	select {
	case <-stop:
	case <-ended:
	}
}

// releaseInherited points the descriptors that this process was given at /dev/null, or a pipe's
// reader would wait for the keeper. They are those that Go has not marked close-on-exec.
func releaseInherited() {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(null)
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Dup3(null, fd, 0) // Both are open.
		}
	}
}

// maxTempDir leaves room for a socket's name in a sockaddr_un.
const maxTempDir = 70

// makeRoot returns a folder that has no link in its path, since the preload compares that with the
// kernel's, and that stays readable for a server that changes its user.
func makeRoot() (string, error) {
	parent, err := filepath.EvalSymlinks(os.TempDir())
	if err == nil && (len(parent) > maxTempDir || !filepath.IsAbs(parent) || strings.ContainsAny(parent, listSeparators)) {
		parent, err = filepath.EvalSymlinks("/tmp")
	}
	var root string
	if err == nil {
		root, err = os.MkdirTemp(parent, "rxe-run-")
	}
	if err != nil {
		return "", fmt.Errorf("make a temporary folder: %w; point TMPDIR at a folder that you can write to", err)
	}
	return root, os.Chmod(root, 0o755)
}
