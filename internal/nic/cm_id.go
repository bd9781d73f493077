package nic

import (
	"cmp"
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/transport/ib"
)

const (
	// maxHistory is how many of an ID's events are kept for a migration, besides its requests
	// and one for each group.
	maxHistory = 16
	// firstUnprivilegedPort is as for the kernel's ports.
	firstUnprivilegedPort = 1024
)

// A cmID is a client's hold on an ID of the connection manager, whose lock guards it.
type cmID struct {
	header
	*cm.ID
	manager *manager
	session *session
	channel *channel
	route   *madRoute
	source  netip.Addr // What a wildcard becomes; valid only while an address is being resolved.
	groups  map[netip.Addr]func()

	following bool // The connection ends when its QP stops.

	serial    uint32
	history   []abi.CMEvent
	forgotten uint32 // The serial of the last event that has left the history.
}

func init() {
	onDevice(abi.CMCreate, (*session).createCMID)
	onCMID(abi.CMBind, func(r abi.CMBindRequest) abi.Handle { return r.ID }, (*cmID).bind)
	onCMID(abi.CMResolveAddr, func(r abi.CMResolveRequest) abi.Handle { return r.ID }, (*cmID).resolveAddr)
	onCMID(abi.CMListen, func(r abi.CMListenRequest) abi.Handle { return r.ID }, (*cmID).listen)
	onCMID(abi.CMTakeRequest, func(r abi.CMTake) abi.Handle { return r.Listener }, (*cmID).take)
	onCMID(abi.CMQuery, objectID, func(id *cmID, _ abi.Object) (abi.CMInfo, error) { return id.info(), nil })
	onCMID(abi.CMQPAttr, func(r abi.CMQPAttrRequest) abi.Handle { return r.ID }, (*cmID).qpAttr)
	onCMID(abi.CMJoin, groupID, (*cmID).join)
	onCMID(abi.CMLeave, groupID, (*cmID).leave)
	onCMID(abi.CMMigrate, func(r abi.CMMigrateRequest) abi.Handle { return r.ID }, (*cmID).migrate)
	onCMID(abi.CMSetOption, func(r abi.CMOptionRequest) abi.Handle { return r.ID }, (*cmID).setOption)

	onProtocol(abi.CMResolveRoute, objectID, func(id *cm.ID, _ abi.Object) error { return id.ResolveRoute() })
	onProtocol(abi.CMConnect, paramsID, func(id *cm.ID, r abi.CMParamsRequest) error { return id.Connect(now(), &r.Params) })
	onProtocol(abi.CMAccept, paramsID, func(id *cm.ID, r abi.CMParamsRequest) error { return id.Accept(now(), &r.Params) })
	onProtocol(abi.CMReject, paramsID, func(id *cm.ID, r abi.CMParamsRequest) error { return id.Reject(now(), r.Reason, &r.Params) })
	onProtocol(abi.CMEstablish, objectID, func(id *cm.ID, _ abi.Object) error { return id.Establish() })
	onProtocol(abi.CMNotify, objectID, func(id *cm.ID, _ abi.Object) error { return id.Notify() })
	onProtocol(abi.CMDisconnect, objectID, func(id *cm.ID, _ abi.Object) error { return id.Disconnect(now()) })
}

func objectID(r abi.Object) abi.Handle          { return r.Handle }
func paramsID(r abi.CMParamsRequest) abi.Handle { return r.ID }
func groupID(r abi.CMGroupRequest) abi.Handle   { return r.ID }

// onCMID registers a call on the ID that its request names. It runs with the manager locked too.
func onCMID[Request, Reply comparable](c abi.Call[Request, Reply], handle func(Request) abi.Handle, f func(*cmID, Request) (Reply, error)) {
	onDevice(c, func(s *session, r Request) (reply Reply, err error) {
		id, err := lookup[*cmID](s, handle(r), "connection manager's ID")
		if err != nil {
			return reply, err
		}
		id.manager.mu.Lock()
		defer id.manager.unlock()
		return f(id, r)
	})
}

// onProtocol is onCMID for a call that package cm carries out alone.
func onProtocol[Request comparable](c abi.Call[Request, abi.Empty], handle func(Request) abi.Handle, f func(*cm.ID, Request) error) {
	onCMID(c, handle, func(id *cmID, r Request) (abi.Empty, error) { return abi.Empty{}, f(id.ID, r) })
}

func (s *session) createCMID(r abi.CMCreateRequest) (abi.Object, error) {
	m := s.dev.cm
	id := &cmID{manager: m, session: s}
	err := s.create(id, resourceCMIDs, 0, func() (err error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if err = id.setChannel(r.Channel); err == nil {
			id.ID, err = m.protocol.NewID(r.Space, r.Type, id.observe)
		}
		return err
	})
	return abi.Object{Handle: id.handle}, err
}

func (id *cmID) release(*session) {
	id.manager.mu.Lock()
	defer id.manager.unlock()
	id.Close(now())
	id.following = false
	id.channel.forget(id.handle)
	id.dropRoute()
	for _, leave := range id.groups {
		leave()
	}
}

func (id *cmID) setChannel(h abi.Handle) (err error) {
	c := id.session.events
	if h != 0 {
		if c, err = lookup[*channel](id.session, h, "event channel"); err != nil {
			return err
		}
	}
	if id.channel != nil {
		id.channel.forget(id.handle)
	}
	id.dropUses()
	id.use(c)
	id.channel = c
	return nil
}

// observe sends an event to the client.
func (id *cmID) observe(e abi.CMEvent) {
	id.serial++
	e.Kind, e.Handle, e.Serial = abi.EventCM, id.handle, id.serial
	if e.Path.Dest != (abi.GID{}) {
		e.Path.SourceIndex = id.info().Path.SourceIndex
	}
	// A listener has only requests, which the backlog bounds and take removes.
	if e.Type != abi.CMConnectRequest && len(id.history) >= maxHistory+len(id.groups) {
		id.forgotten = id.history[0].Serial
		id.history = slices.Delete(id.history, 0, 1)
	}
	id.history = append(id.history, e)
	id.channel.send(abi.Encode(e))
}

// checkUnread refuses a call that could be repeated for ever with a new event each time, if the
// client has stopped reading them. All other events come a few times in an ID's life.
func (id *cmID) checkUnread(limit int) error {
	if id.channel.waiting(id.handle) >= limit {
		return abi.Refuse(unix.ENOBUFS, "the ID's event channel is full; read its events first")
	}
	return nil
}

// reserveHeap charges for what an ID may come to hold besides itself.
func (id *cmID) reserveHeap(size int) error {
	return id.session.surcharge(&id.header, cost{resourceHeap: max(0, heapPerCMID+int64(size)-id.cost[resourceHeap])})
}

func (id *cmID) migrate(r abi.CMMigrateRequest) (abi.Empty, error) {
	if r.Seen < id.forgotten {
		return abi.Empty{}, abi.Refuse(unix.ENOBUFS, "the ID has too many unread events to take them along; read them first")
	}
	if err := id.setChannel(r.Channel); err != nil {
		return abi.Empty{}, err
	}
	for _, e := range id.history {
		if e.Serial > r.Seen {
			id.channel.send(abi.Encode(e))
		}
	}
	return abi.Empty{}, nil
}

func (id *cmID) setOption(r abi.CMOptionRequest) (abi.Empty, error) {
	if r.Option == abi.CMOptionFollowQP {
		return abi.Empty{}, id.follow(abi.Handle(r.Value))
	}
	return abi.Empty{}, id.SetOption(r.Option, r.Value)
}

// follow makes the connection end when a QP stops.
func (id *cmID) follow(handle abi.Handle) error {
	h, err := lookup[*qpHandle](id.session, handle, "QP")
	if err != nil {
		return err
	}
	if id.following {
		return abi.Refuse(unix.EINVAL, "the ID follows a QP already; use a new ID for each connection")
	}
	id.following = true
	q := h.qp
	q.worker.do(func() {
		q.onStop = func() { go id.qpStopped() } // The manager's lock comes before a worker's.
		q.checkStopped(q.engine.Snapshot().State)
	})
	return nil
}

func (id *cmID) qpStopped() {
	id.manager.mu.Lock()
	defer id.manager.unlock()
	if id.following {
		id.observe(abi.CMEvent{Type: abi.CMQPStopped})
		_ = id.Disconnect(now()) // It fails only if there is no connection to end.
	}
}

func (id *cmID) info() abi.CMInfo {
	info, state := id.Info(), id.manager.dev.link.State()
	source := cmp.Or(id.Path().Local, gidFor(state, info.Local.AddrPort().Addr()))
	if index, err := gidIndex(state, source); err == nil {
		info.Source, info.Path.SourceIndex = abi.GIDOf(source), index
	}
	return info
}

func (id *cmID) qpAttr(r abi.CMQPAttrRequest) (reply abi.ModifyRequest, err error) {
	if reply.Attr, reply.Mask, err = id.QPAttr(r.State); reply.Mask&ib.AttrPath != 0 {
		reply.Attr.Path.SourceIndex, err = gidIndex(id.manager.dev.link.State(), id.Path().Local)
	}
	return reply, err
}

func (id *cmID) bind(r abi.CMBindRequest) (abi.CMInfo, error) {
	uid := id.session.peer.Uid
	if p := r.Address.Port; p != 0 && p < firstUnprivilegedPort && uid != 0 && int(uid) != os.Geteuid() {
		return abi.CMInfo{}, abi.Refuse(unix.EACCES, "port %d is for root; pick one from %d up", p, firstUnprivilegedPort)
	}
	err := id.Bind(r.Address.AddrPort())
	return id.info(), err
}

func (id *cmID) listen(r abi.CMListenRequest) (abi.CMInfo, error) {
	places := min(cmp.Or(r.Backlog, abi.CMMaxBacklog), abi.CMMaxBacklog)
	if err := id.reserveHeap(int(places) * heapPerRequest); err != nil {
		return abi.CMInfo{}, err
	}
	err := id.Listen(r.Backlog)
	return id.info(), err
}

// take hands one of a listener's requests to a fresh ID.
func (id *cmID) take(r abi.CMTake) (abi.CMInfo, error) {
	if err := id.checkUnread(2 * abi.CMMaxBacklog); err != nil {
		return abi.CMInfo{}, err
	}
	var taker *cmID
	var observe func(abi.CMEvent)
	if r.ID != 0 {
		var err error
		if taker, err = lookup[*cmID](id.session, r.ID, "new ID"); err != nil {
			return abi.CMInfo{}, err
		}
		if observe = taker.observe; !taker.Fresh() {
			return abi.CMInfo{}, abi.Refuse(unix.EINVAL, "the ID for the request is in use; create a new one")
		}
	}
	id.history = slices.DeleteFunc(id.history, func(e abi.CMEvent) bool { return e.Type == abi.CMConnectRequest && e.Request == r.Request })
	request, err := id.Take(now(), r.Request, observe)
	switch {
	case err != nil:
		return abi.CMInfo{}, err
	case taker == nil:
		request.Close(now())
		return abi.CMInfo{}, nil
	}
	taker.ID = request
	_ = taker.holdRoute(request.Path()) // Without it, each message looks for the route anew.
	return taker.info(), nil
}

func (id *cmID) resolveAddr(r abi.CMResolveRequest) (abi.Empty, error) {
	if err := id.checkUnread(maxHistory); err != nil {
		return abi.Empty{}, err
	}
	dest := r.Dest.AddrPort()
	if !dest.IsValid() {
		return abi.Empty{}, abi.Refuse(unix.EAFNOSUPPORT, "there is no destination; give an IPv4 or IPv6 address")
	}
	wildcard, self := netip.IPv6Unspecified(), netip.IPv6Loopback()
	if dest.Addr().Is4() {
		wildcard, self = netip.IPv4Unspecified(), netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if id.Fresh() {
		if _, err := id.bind(abi.CMBindRequest{Address: abi.CMAddressOf(cmp.Or(r.Source.AddrPort(), netip.AddrPortFrom(wildcard, 0)))}); err != nil {
			return abi.Empty{}, err
		}
	}
	source := id.Info().Local.AddrPort().Addr()
	switch {
	case source.Is4() != wildcard.Is4():
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "the ID is bound to %v, which cannot reach %v; use one IP version", source, dest.Addr())
	case dest.Addr() == wildcard && source == wildcard:
		dest = netip.AddrPortFrom(self, dest.Port())
	case dest.Addr() == wildcard:
		dest = netip.AddrPortFrom(source, dest.Port())
	}
	err := id.ResolveAddr(dest)
	if err == nil {
		id.findRoute(source, dest.Addr())
	}
	return abi.Empty{}, err
}

// findRoute picks the GIDs for two addresses, and has routeResolved called now or later.
func (id *cmID) findRoute(source, dest netip.Addr) {
	state := id.manager.dev.link.State()
	switch {
	case source.IsUnspecified() && dest.IsLoopback():
		source = dest
	case source.IsUnspecified():
		source = sourceFor(state, dest)
	}
	id.source = source
	path := cm.Path{Local: gidFor(state, source), Remote: gidFor(state, dest)}
	var err error
	switch {
	case !path.Local.IsValid():
		err = abi.Refuse(unix.ENETUNREACH, "%s has no address of the same IP version as %v; give its interface one", id.manager.dev.name, dest)
	case source.IsLoopback() && !state.IsLocal(path.Remote) && !dest.IsMulticast():
		err = abi.Refuse(unix.ENETUNREACH, "%v cannot be reached from %v; use an address of an interface that rxed serves", dest, source)
	default:
		err = id.holdRoute(path)
	}
	if err != nil {
		id.source = netip.Addr{}
		id.Resolved(source, path, err)
	} else if id.route.route != nil {
		id.routeResolved(path, nil)
	}
}

func (id *cmID) routeResolved(path cm.Path, err error) {
	if source := id.source; source.IsValid() {
		id.source = netip.Addr{}
		id.Resolved(source, path, err)
	}
}

func (id *cmID) join(r abi.CMGroupRequest) (_ abi.Empty, err error) {
	info, group := id.info(), r.Group.Addr()
	switch {
	case info.Type != ib.UD || info.Source == abi.GID{}:
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "only a UD ID with an address of the device can join a group; bind or resolve one first")
	case !group.IsMulticast() || group.Is4() != info.Source.Addr().Is4():
		return abi.Empty{}, abi.Refuse(unix.EINVAL, "%v is not a multicast group of the same IP version as %v; use one in 224.0.0.0/4 or ff00::/8", group, info.Source.Addr())
	case id.groups[group] != nil:
		return abi.Empty{}, abi.Refuse(unix.EADDRINUSE, "the ID has joined %v already; leave it first", group)
	case len(id.groups) == abi.MaxGroups:
		return abi.Empty{}, abi.Refuse(unix.ENOMEM, "the ID has joined %d groups; leave some", abi.MaxGroups)
	}
	if err = cmp.Or(id.checkUnread(maxHistory+len(id.groups)), id.reserveHeap((len(id.groups)+1)*heapPerObject)); err != nil {
		return abi.Empty{}, err
	}
	leave := func() {}
	if !r.SendOnly {
		if leave, err = id.manager.dev.link.Join(group); err != nil {
			return abi.Empty{}, err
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
	return abi.Empty{}, nil
}

func (id *cmID) leave(r abi.CMGroupRequest) (abi.Empty, error) {
	leave := id.groups[r.Group.Addr()]
	if leave == nil {
		return abi.Empty{}, abi.Refuse(unix.EADDRNOTAVAIL, "the ID has not joined %v; check the address", r.Group.Addr())
	}
	delete(id.groups, r.Group.Addr())
	leave()
	return abi.Empty{}, nil
}
