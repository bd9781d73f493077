package nic

import (
	"sync"

	"golang.org/x/sys/unix"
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
	numResources
)

// limits holds what one user may have on all devices of a daemon together.
var limits = [numResources]struct {
	name string
	max  int64
}{
	resourceCMIDs:       {"cm_ids", 1 << 16},
	resourceQPs:         {"qps", 1 << 15},
	resourceSRQs:        {"srqs", 1 << 12},
	resourceAHs:         {"ahs", 1 << 16},
	resourceMWs:         {"mws", 1 << 16},
	resourceMRs:         {"mrs", 1 << 18},
	resourceCQs:         {"cqs", 1 << 15},
	resourceXRCDs:       {"xrcds", 1 << 10},
	resourcePDs:         {"pds", 1 << 16},
	resourceChannels:    {"channels", 1 << 12},
	resourceConnections: {"connections", 1 << 10},
	resourceMemory:      {"memory_bytes", 64 << 30}, // Queues and allocated regions.
}

// A cost is an amount of each resource.
type cost [numResources]int64

// An account is what one user has.
type account struct {
	mu   sync.Mutex
	used cost
}

func (a *account) charge(c cost) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for r, n := range c {
		if l := limits[r]; n > l.max-a.used[r] {
			return refuse(unix.ENOMEM, "this user's limit on %s, %d, would be passed; free some first", l.name, l.max)
		}
	}
	for r, n := range c {
		a.used[r] += n
	}
	return nil
}

func (a *account) refund(c cost) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for r, n := range c {
		a.used[r] -= n
	}
}

// quotas holds the account of every user that has connected.
type quotas struct {
	mu     sync.Mutex
	byUser map[uint32]*account
}

func (q *quotas) account(uid uint32) *account {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.byUser == nil {
		q.byUser = map[uint32]*account{}
	}
	if q.byUser[uid] == nil {
		q.byUser[uid] = &account{}
	}
	return q.byUser[uid]
}
