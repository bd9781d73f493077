package control

import (
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

// A resource is something that a user can have only so much of. The kinds of object come in the
// order in which a session's objects are destroyed: each before those that it can use.
type resource uint8

const (
	resourceCMIDs resource = iota
	resourceQPs
	resourceSRQs
	resourceAHs
	resourceMWs
	resourceMRs
	resourceCQs
	resourceXRCDs
	resourcePDs
	resourceChannels
	resourceConnections
	resourceMemory
	// The kernel gives the daemon only so many of these, for all users together: see scarce.go.
	resourceMappings
	resourceDescriptors
	resourceAddressSpace // In bytes, like the next: see memory_limits.go.
	resourceHeap
	numResources
)

// limits holds what one user may have on all devices of a daemon together.
var limits = [resourceMappings]struct {
	name string
	max  int64
}{
	resourceCMIDs:       {"cm_ids", 1 << 16},
	resourceQPs:         {"qps", abi.UserQPs},
	resourceSRQs:        {"srqs", abi.UserSRQs},
	resourceAHs:         {"ahs", abi.UserAHs},
	resourceMWs:         {"mws", abi.UserMWs},
	resourceMRs:         {"mrs", abi.UserMRs},
	resourceCQs:         {"cqs", abi.UserCQs},
	resourceXRCDs:       {"xrcds", 1 << 10},
	resourcePDs:         {"pds", abi.UserPDs},
	resourceChannels:    {"channels", 1 << 12},
	resourceConnections: {"connections", 1 << 10},
	resourceMemory:      {"memory_bytes", 64 << 30}, // Queues and allocated regions.
}

// A cost is an amount of each resource.
type cost [numResources]int64

// An account is what one user has.
type account struct {
	all  *quotas // Its lock guards used.
	used cost
}

func (a *account) charge(c cost) error {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	for r, l := range limits {
		if c[r] > l.max-a.used[r] {
			return abi.Refuse(unix.ENOMEM, "this user's limit on %s, %d, would be passed; free some first", l.name, l.max)
		}
	}
	for _, s := range a.all.scarce {
		if err := s.admit(c[s.resource], a.used[s.resource], a.all.used[s.resource]); err != nil {
			return err
		}
	}
	if err := admitMapping(c[resourceAddressSpace]); err != nil {
		return err
	}
	for r, n := range c {
		a.used[r] += n
		a.all.used[r] += n
	}
	return nil
}

func (a *account) refund(c cost) {
	a.all.mu.Lock()
	defer a.all.mu.Unlock()
	for r, n := range c {
		a.used[r] -= n
		a.all.used[r] -= n
	}
}

// quotas holds the account of every user that has connected.
type quotas struct {
	mu     sync.Mutex
	byUser map[uint32]*account
	scarce []scarcity
	used   cost
}

func (q *quotas) account(uid uint32) *account {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byUser == nil {
		q.byUser, q.scarce = map[uint32]*account{}, scarcities()
	}
	if q.byUser[uid] == nil {
		q.byUser[uid] = &account{all: q}
	}
	return q.byUser[uid]
}
