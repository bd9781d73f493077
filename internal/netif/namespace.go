package netif

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
)

// Do calls f on a thread in the host's namespace, so that the sockets it makes belong there.
// That takes CAP_SYS_ADMIN only if the process as a whole is in another namespace.
func (h *Host) Do(f func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		restored, err := h.visit(f)
		if restored { // Otherwise the thread ends with this goroutine.
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}

func (h *Host) visit(f func() error) (restored bool, err error) {
	home, err := netns.Get()
	if err != nil {
		return true, fmt.Errorf("find the current network namespace: %w", err)
	}
	defer func() { _ = home.Close() }()
	if home.Equal(h.namespace) {
		return true, f()
	}
	if err := netns.Set(h.namespace); err != nil {
		return true, fmt.Errorf("enter the link's network namespace: %w: grant CAP_SYS_ADMIN, or start the process in it", err)
	}
	err = f()
	return netns.Set(home) == nil, err
}
