package control

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A scarcity is a resource that the kernel rations. The daemon must never run out of one: the Go
// runtime dies without a mapping, and nobody can connect without a descriptor. So clients together
// get seven eighths, and one user three quarters of those.
type scarcity struct {
	resource     resource
	name, remedy string
	ration       int64
}

func scarcities() []scarcity {
	mappings, files := int64(65530), unix.Rlimit{Cur: 1024} // The kernel's defaults.
	if text, err := os.ReadFile("/proc/sys/vm/max_map_count"); err == nil {
		_, _ = fmt.Sscan(string(text), &mappings)
	}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &files)
	return append([]scarcity{
		{resourceMappings, "mappings (queues and allocated regions)", "vm.max_map_count", mappings},
		{resourceDescriptors, "descriptors (connections, channels and XRC domains)", "its limit on open files", int64(files.Cur)},
	}, memoryScarcities()...)
}

// admit decides whether a user may have n more, given what that user and all users have.
func (s scarcity) admit(n, own, all int64) error {
	pool := s.ration / 8 * 7
	switch share := pool / 4 * 3; {
	case n > share-own:
		return abi.Refuse(unix.ENOMEM, "this user's limit on %s, %d, would be passed; free some, or restart rxed after raising %s", s.name, share, s.remedy)
	case n > pool-all:
		return abi.Refuse(unix.ENOMEM, "all users' limit on %s, %d, would be passed; free some, or restart rxed after raising %s", s.name, pool, s.remedy)
	}
	return nil
}
