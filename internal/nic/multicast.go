package nic

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport/ib"
)

// Join attaches a QP to a multicast group that it is not in, until leave is called.
func (q *QP) Join(group netip.Addr) (leave func(), err error) {
	switch {
	case q.typ != ib.UD:
		return nil, abi.Refuse(unix.EINVAL, "a QP of type %v cannot join a group; use UD", q.typ)
	case !group.IsMulticast():
		return nil, abi.Refuse(unix.EINVAL, "%v is not a multicast address; use one in 224.0.0.0/4 or ff00::/8", group)
	case !q.dev.countMember(group, q.shard.index, 1):
		return nil, abi.Refuse(unix.ENOMEM, "the device has %d groups of %d QPs at most; detach some", abi.MaxGroups, abi.MaxGroupMembers)
	}
	leaveLink, err := q.dev.link.Join(group)
	if err != nil {
		q.dev.countMember(group, q.shard.index, -1)
		return nil, err
	}
	q.shard.Do(func(*engine.Shard) { q.engine.Join(group) })
	return func() {
		q.shard.Do(func(*engine.Shard) { q.engine.Leave(group) })
		q.dev.countMember(group, q.shard.index, -1)
		leaveLink()
	}, nil
}

// countMember changes how many members of a group a shard has, if that is within the limits.
func (d *Device) countMember(group netip.Addr, shard, change int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	members := d.groups[group]
	if members == nil && len(d.groups) < abi.MaxGroups {
		members = make([]int, len(d.shards))
	}
	if members == nil || members[shard]+change > abi.MaxGroupMembers {
		return false
	}
	members[shard] += change
	d.groups[group] = members
	if slices.Max(members) == 0 {
		delete(d.groups, group)
	}
	d.hairpin.SetMember(group, shard, members[shard] > 0)
	return true
}
