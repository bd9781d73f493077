// Package launch runs a program on the drop-in libraries. All that it makes is in one temporary
// folder, which it removes.
package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/dial"
)

// Config says what to run.
type Config struct {
	Command []string
	Socket  string    // Of the daemon, if the user has named one.
	Notes   io.Writer // For what the user should know.
}

// Run runs the command with this process's standard streams, and returns its exit status as
// a shell would. With an error, the status says whether the command or Run itself is at fault.
func Run(c Config) (status int, err error) {
	signals := catchSignals() // From here on, no signal skips the clean-up.
	libraries, err := findLibraries()
	if err != nil {
		return statusFailed, err
	}
	root, err := makeRoot()
	if err != nil {
		return statusFailed, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()

	socket := dial.Socket(c.Socket)
	devices, err := listDevices(socket)
	if named := c.Socket != "" || os.Getenv("RXED_SOCKET") != ""; !named && errors.Is(err, dial.ErrNoDaemon) {
		socket = filepath.Join(root, "rxed.sock")
		var private *daemon.Daemon
		if private, err = daemon.Start(daemon.Config{Loopback: true, Socket: socket, Workers: 1, Log: zap.NewNop()}); err != nil {
			return statusFailed, fmt.Errorf("start a private daemon: %w", err)
		}
		defer func() { err = errors.Join(err, private.Close()) }()
		fmt.Fprintln(c.Notes, "rxe: no rxed is running, so this command gets a private loopback device, which reaches no other host")
		devices, err = listDevices(socket)
	}
	if err == nil {
		err = writeTree(root, devices)
	}
	if err == nil {
		socket, err = filepath.Abs(socket) // The command may change its folder.
	}
	if err != nil {
		return statusFailed, err
	}
	return supervise(c.Command, environment(libraries, root, socket), signals)
}

// maxTempDir leaves room for a socket's name in a sockaddr_un.
const maxTempDir = 70

func makeRoot() (string, error) {
	parent := os.TempDir()
	if len(parent) > maxTempDir || !filepath.IsAbs(parent) {
		parent = "/tmp"
	}
	root, err := os.MkdirTemp(parent, "rxe-run-")
	if err != nil {
		return "", fmt.Errorf("make a temporary folder: %w; point TMPDIR at a folder that you can write to", err)
	}
	return root, nil
}
