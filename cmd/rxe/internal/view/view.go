// Package view shows rxed's devices as the kernel shows its own: as files of /sys and /dev, which it
// writes under a folder, and by answering RDMA netlink on a Unix socket there. The preload of
// rxe run sends programs to both, and sends a message before each file is read.
package view

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rxed/rxed/internal/dial"
)

const (
	socketName  = "view.sock" // The preload has it too.
	maxRequest  = 4096
	acceptPause = 100 * time.Millisecond
)

// A View follows one daemon.
type View struct {
	daemon   string // Its socket.
	listener *net.UnixListener

	mu      sync.Mutex
	tree    tree
	devices []device
	closed  bool
}

// Start writes the files under root, and keeps them up to date until Close.
func Start(root, daemon string) (*View, error) {
	devices, err := fetchDevices(daemon)
	if err != nil {
		return nil, err
	}
	v := &View{daemon: daemon, tree: tree{root: root}, devices: devices}
	path := filepath.Join(root, socketName)
	if err = v.tree.update(sysfs(devices)); err == nil {
		v.listener, err = net.ListenUnix("unixpacket", &net.UnixAddr{Name: path})
	}
	if err == nil {
		err = os.Chmod(path, 0o666) // Like sysfs, it is there for a server that has changed its user.
	}
	if err != nil {
		return nil, fmt.Errorf("describe the devices: %w; point TMPDIR at a folder with room", err)
	}
	go v.accept()
	return v, nil
}

// Close stops all changes to the files.
func (v *View) Close() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.closed = true
	return v.listener.Close()
}

func (v *View) accept() {
	for {
		switch conn, err := v.listener.AcceptUnix(); {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // There is no descriptor to spare.
			time.Sleep(acceptPause)
		default:
			go v.serve(conn)
		}
	}
}

func (v *View) serve(conn *net.UnixConn) {
	defer conn.Close()
	request := make([]byte, maxRequest)
	for {
		n, err := conn.Read(request)
		if err != nil {
			return
		}
		for _, reply := range answer(request[:n], v.refresh()) {
			if _, err := conn.Write(reply); err != nil {
				return
			}
		}
	}
}

// refresh returns the devices as they are now. They go when the daemon does. If it only refuses, or
// the disk is full, they stay as they were until the next time.
func (v *View) refresh() []device {
	v.mu.Lock()
	defer v.mu.Unlock()
	devices, err := fetchDevices(v.daemon)
	if !v.closed && (err == nil || errors.Is(err, dial.ErrNoDaemon)) {
		v.devices = devices
		_ = v.tree.update(sysfs(devices))
	}
	return v.devices
}
