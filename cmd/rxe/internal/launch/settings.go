package launch

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"

	"github.com/rxed/rxed/cmd/rxe/internal/view"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/report"
)

// Settings returns what [Run] would add to the environment. The view of the devices goes under dir,
// and has no keeper to follow them.
func Settings(dir, socket string) ([]string, error) {
	libraries, err := findLibraries()
	if err != nil {
		return nil, err
	}
	if socket, err = filepath.Abs(socket); err != nil {
		return nil, err
	}
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	if strings.ContainsAny(dir, listSeparators) && strings.ContainsAny(libraries, listSeparators) {
		return nil, fmt.Errorf("the loader cannot take the path %s; install rxed where there is no space, colon or semicolon", libraries)
	}
	root, err := snapshot(dir, libraries, socket)
	if err != nil {
		return nil, err
	}
	_ = os.Remove(filepath.Join(root, "lib")) // An earlier call's link, if any, is about to be made again.
	env, err := environment(libraries, root, socket)
	if err != nil {
		return nil, err
	}
	return env[len(os.Environ()):], nil
}

// snapshot returns a folder with a view of the devices. It is named after what it shows, so that one
// which programs are using never changes.
func snapshot(dir, libraries, socket string) (root string, err error) {
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	devices, err := report.Devices(conn)
	if err != nil {
		return "", err
	}
	root = filepath.Join(dir, fmt.Sprintf("view-%08x", crc32.ChecksumIEEE(fmt.Append(nil, libraries, devices))))
	draft, err := os.MkdirTemp(dir, "new")
	if err != nil {
		return "", fmt.Errorf("%w; point TMPDIR at a folder that you can write to", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(draft)) }()
	v, err := view.Start(draft, socket)
	if err == nil {
		err = v.Close()
	}
	if err == nil {
		err = os.Rename(draft, root)
	}
	if errors.Is(err, os.ErrExist) {
		err = nil
	}
	return root, err
}
