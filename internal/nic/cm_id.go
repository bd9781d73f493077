package nic

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/internal/nic/runner"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

const (
	// maxHistory is how many of an ID's events are kept for a migration, besides its requests
	// and one for each group.
	maxHistory = 16
	// firstUnprivilegedPort is as for the kernel's ports.
	firstUnprivilegedPort = 1024
)

// A CMID is a client's use of an ID of the connection manager. The manager's lock guards it, so but for
// Follow and Close, its methods are called inside [CMID.Call].
type CMID struct {
	*cm.ID
	manager    *manager
	owner      queue.Subscriber
	privileged bool // It may bind the low ports.
	route      *madRoute
	source     netip.Addr // What a wildcard becomes; valid only while an address is being resolved.
	groups     map[netip.Addr]func()

	following bool // The connection ends when its QP stops.

	serial    uint32
	history   []abi.CMEvent
	forgotten uint32 // The serial of the last event that has left the history.
}

// NewCMID makes an ID whose events go to its owner.
func (d *Device) NewCMID(r abi.CMCreateRequest, owner queue.Subscriber, privileged bool) (id *CMID, err error) {
	id = &CMID{manager: d.cm, owner: owner, privileged: privileged}
	id.Call(func(transport.Time) { id.ID, err = d.cm.protocol.NewID(r.Space, r.Type, id.observe) })
	return id, err
}

// Call runs f with the manager locked.
func (id *CMID) Call(f func(now transport.Time)) {
	id.manager.mu.Lock()
	defer id.manager.unlock()
	f(runner.Now())
}

// Close ends the ID, and its connection.
func (id *CMID) Close() {
	id.Call(func(now transport.Time) {
		id.ID.Close(now)
		id.following = false
		id.owner.Channel.Forget(id.owner.Handle)
		id.dropRoute()
		for _, leave := range id.groups {
			leave()
		}
	})
}

// observe sends an event to the client.
func (id *CMID) observe(e abi.CMEvent) {
	id.serial++
	e.Kind, e.Handle, e.Serial = abi.EventCM, id.owner.Handle, id.serial
	if e.Path.Dest != (abi.GID{}) {
		e.Path.SourceIndex = id.Describe().Path.SourceIndex
	}
	// A listener has only requests, which the backlog bounds and Hand removes.
	if e.Type != abi.CMConnectRequest && len(id.history) >= maxHistory+len(id.groups) {
		id.forgotten = id.history[0].Serial
		id.history = slices.Delete(id.history, 0, 1)
	}
	id.history = append(id.history, e)
	id.owner.Channel.Send(abi.Encode(e))
}

// checkUnread refuses a call that could be repeated for ever with a new event each time, if the
// client has stopped reading them. All other events come a few times in an ID's life.
func (id *CMID) checkUnread(limit int) error {
	if id.owner.Channel.Waiting(id.owner.Handle) >= limit {
		return abi.Refuse(unix.ENOBUFS, "the ID's event channel is full; read its events first")
	}
	return nil
}

// Migrate moves the ID to another channel, and repeats there the events after the serial that was seen.
func (id *CMID) Migrate(to *Channel, seen uint32) error {
	if seen < id.forgotten {
		return abi.Refuse(unix.ENOBUFS, "the ID has too many unread events to take them along; read them first")
	}
	id.owner.Channel.Forget(id.owner.Handle)
	id.owner.Channel = to
	for _, e := range id.history {
		if e.Serial > seen {
			id.owner.Channel.Send(abi.Encode(e))
		}
	}
	return nil
}

// Follow makes the connection end when a QP stops.
func (id *CMID) Follow(q *QP) error {
	already := false
	id.Call(func(transport.Time) { already, id.following = id.following, true })
	if already {
		return abi.Refuse(unix.EINVAL, "the ID follows a QP already; use a new ID for each connection")
	}
	stopped := func() { go id.Call(id.qpStopped) } // A shard must not wait for the manager.
	q.shard.Do(func(*engine.Shard) {
		if state := q.engine.Transport().Snapshot().State; state == ib.StateError || state == ib.StateReset {
			stopped()
		} else {
			q.queues.OnStop(stopped)
		}
	})
	return nil
}

func (id *CMID) qpStopped(now transport.Time) {
	if id.following {
		id.observe(abi.CMEvent{Type: abi.CMQPStopped})
		_ = id.Disconnect(now) // It fails only if there is no connection to end.
	}
}

// Describe returns what the ID is bound and connected to.
func (id *CMID) Describe() abi.CMInfo {
	info, state := id.Info(), id.manager.dev.link.State()
	source := cmp.Or(id.Path().Local, gidFor(state, info.Local.AddrPort().Addr()))
	if index, err := gidIndex(state, source); err == nil {
		info.Source, info.Path.SourceIndex = abi.GIDOf(source), index
	}
	return info
}

// Transition returns the modification that takes the connection's QP to a state.
func (id *CMID) Transition(to ib.QPState) (reply abi.ModifyRequest, err error) {
	reply.Attr, reply.Mask, err = id.QPAttr(to)
	if reply.Mask&ib.AttrPath != 0 {
		reply.Attr.Path.SourceIndex, err = gidIndex(id.manager.dev.link.State(), id.Path().Local)
	}
	return reply, err
}

// Bind gives the ID an address and a port.
func (id *CMID) Bind(address netip.AddrPort) error {
	if p := address.Port(); p != 0 && p < firstUnprivilegedPort && !id.privileged {
		return abi.Refuse(unix.EACCES, "port %d is for root; pick one from %d up", p, firstUnprivilegedPort)
	}
	return id.ID.Bind(address)
}

// Hand gives one of a listener's requests to a fresh ID, or rejects it if that is nil.
func (id *CMID) Hand(now transport.Time, number uint32, taker *CMID) (abi.CMInfo, error) {
	if err := id.checkUnread(2 * abi.CMMaxBacklog); err != nil {
		return abi.CMInfo{}, err
	}
	var observe func(abi.CMEvent)
	if taker != nil {
		observe = taker.observe
		if !taker.Fresh() {
			return abi.CMInfo{}, abi.Refuse(unix.EINVAL, "the ID for the request is in use; create a new one")
		}
	}
	id.history = slices.DeleteFunc(id.history, func(e abi.CMEvent) bool { return e.Type == abi.CMConnectRequest && e.Request == number })
	request, err := id.Take(now, number, observe)
	switch {
	case err != nil:
		return abi.CMInfo{}, err
	case taker == nil:
		request.Close(now)
		return abi.CMInfo{}, nil
	}
	taker.ID = request
	_ = taker.useRoute(request.Path()) // Without it, each message looks for the route anew.
	return taker.Describe(), nil
}

// Resolve binds the ID if it is fresh, and starts to look for the way to a destination.
func (id *CMID) Resolve(r abi.CMResolveRequest) error {
	if err := id.checkUnread(maxHistory); err != nil {
		return err
	}
	dest := r.Dest.AddrPort()
	if !dest.IsValid() {
		return abi.Refuse(unix.EAFNOSUPPORT, "there is no destination; give an IPv4 or IPv6 address")
	}
	wildcard, self := netip.IPv6Unspecified(), netip.IPv6Loopback()
	if dest.Addr().Is4() {
		wildcard, self = netip.IPv4Unspecified(), netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if id.Fresh() {
		if err := id.Bind(cmp.Or(r.Source.AddrPort(), netip.AddrPortFrom(wildcard, 0))); err != nil {
			return err
		}
	}
	source := id.Info().Local.AddrPort().Addr()
	switch {
	case source.Is4() != wildcard.Is4():
		return abi.Refuse(unix.EINVAL, "the ID is bound to %v, which cannot reach %v; use one IP version", source, dest.Addr())
	case dest.Addr() == wildcard && source == wildcard:
		dest = netip.AddrPortFrom(self, dest.Port())
	case dest.Addr() == wildcard:
		dest = netip.AddrPortFrom(source, dest.Port())
	}
	err := id.ResolveAddr(dest)
	if err == nil {
		id.findRoute(source, dest.Addr())
	}
	return err
}

// findRoute picks the GIDs for two addresses, and has routeResolved called now or later.
func (id *CMID) findRoute(source, dest netip.Addr) {
	state := id.manager.dev.link.State()
	switch {
	case source.IsUnspecified() && dest.IsLoopback() && !state.ReachesLoopback():
		source = dest
	case source.IsUnspecified():
		source = id.manager.dev.route(netip.Addr{}, dest).Source
		if !state.IsLocal(source) {
			source = sourceFor(state, dest)
		}
	}
	id.source = source
	path := cm.Path{Local: gidFor(state, source), Remote: gidFor(state, dest)}
	var err error
	switch {
	case !path.Local.IsValid():
		err = abi.Refuse(unix.ENETUNREACH, "%s has no address of the same IP version as %v; give its interface one", id.manager.dev.name, dest)
	case source.IsLoopback() && !state.IsLocal(path.Remote) && !dest.IsMulticast() && !state.ReachesLoopback():
		err = abi.Refuse(unix.ENETUNREACH, "%v cannot be reached from %v; use an address of an interface that rxed serves", dest, source)
	default:
		err = id.useRoute(path)
	}
	if err != nil {
		id.source = netip.Addr{}
		id.Resolved(source, path, err)
	} else if id.route.path != nil {
		id.routeResolved(path, nil)
	}
}

func (id *CMID) routeResolved(path cm.Path, err error) {
	if source := id.source; source.IsValid() {
		id.source = netip.Addr{}
		id.Resolved(source, path, err)
	}
}

// Join joins a multicast group. It first calls reserve with the number of groups that the ID will have.
func (id *CMID) Join(r abi.CMGroupRequest, reserve func(groups int) error) (err error) {
	info, group := id.Describe(), r.Group.Addr()
	switch {
	case info.Type != ib.UD || info.Source == abi.GID{}:
		return abi.Refuse(unix.EINVAL, "only a UD ID with an address of the device can join a group; bind or resolve one first")
	case !group.IsMulticast() || group.Is4() != info.Source.Addr().Is4():
		return abi.Refuse(unix.EINVAL, "%v is not a multicast group of the same IP version as %v; use one in 224.0.0.0/4 or ff00::/8", group, info.Source.Addr())
	case id.groups[group] != nil:
		return abi.Refuse(unix.EADDRINUSE, "the ID has joined %v already; leave it first", group)
	case len(id.groups) == abi.MaxGroups:
		return abi.Refuse(unix.ENOMEM, "the ID has joined %d groups; leave some", abi.MaxGroups)
	}
	if err = cmp.Or(id.checkUnread(maxHistory+len(id.groups)), reserve(len(id.groups)+1)); err != nil {
		return err
	}
	leave := func() {}
	if !r.SendOnly {
		if leave, err = id.manager.dev.link.Join(group); err != nil {
			return err
		}
	}
	if id.groups == nil {
		id.groups = map[netip.Addr]func(){}
	}
	id.groups[group] = leave
	id.observe(abi.CMEvent{
		Type: abi.CMMulticastJoin, Context: r.Context, Params: abi.CMParams{QPN: ib.MulticastQPN, QKey: abi.CMQKey},
		Path: abi.Path{Dest: r.Group, HopLimit: defaultHopLimit, TrafficClass: info.Path.TrafficClass},
	})
	return nil
}

// Leave undoes Join.
func (id *CMID) Leave(r abi.CMGroupRequest) error {
	leave := id.groups[r.Group.Addr()]
	if leave == nil {
		return abi.Refuse(unix.EADDRNOTAVAIL, "the ID has not joined %v; check the address", r.Group.Addr())
	}
	delete(id.groups, r.Group.Addr())
	leave()
	return nil
}
