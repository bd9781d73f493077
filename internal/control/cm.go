package control

import (
	"cmp"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/nic/queue"
	"github.com/rxed/rxed/transport"
)

// A cmID is a client's handle of an ID of the connection manager.
type cmID struct {
	header
	*nic.CMID
}

// A cmCall is a call on an ID, for which the manager is locked.
type cmCall struct {
	*cmID
	session *session
	now     transport.Time
}

func init() {
	onDevice(abi.CMCreate, (*session).createCMID)
	onDevice(abi.CMSetOption, (*session).setCMOption)

	onCMID(abi.CMBind, func(r abi.CMBindRequest) abi.Handle { return r.ID }, cmCall.bind)
	onCMID(abi.CMListen, func(r abi.CMListenRequest) abi.Handle { return r.ID }, cmCall.listen)
	onCMID(abi.CMTakeRequest, func(r abi.CMTake) abi.Handle { return r.Listener }, cmCall.take)
	onCMID(abi.CMQuery, objectID, func(c cmCall, _ abi.Object) (abi.CMInfo, error) { return c.Describe(), nil })
	onCMID(abi.CMQPAttr, func(r abi.CMQPAttrRequest) abi.Handle { return r.ID },
		func(c cmCall, r abi.CMQPAttrRequest) (abi.ModifyRequest, error) { return c.Transition(r.State) })

	onCMCommand(abi.CMResolveAddr, func(r abi.CMResolveRequest) abi.Handle { return r.ID }, cmCall.Resolve)
	onCMCommand(abi.CMMigrate, func(r abi.CMMigrateRequest) abi.Handle { return r.ID }, cmCall.migrate)
	onCMCommand(abi.CMJoin, groupID, cmCall.join)
	onCMCommand(abi.CMLeave, groupID, cmCall.Leave)
	onCMCommand(abi.CMResolveRoute, objectID, func(c cmCall, _ abi.Object) error { return c.ResolveRoute() })
	onCMCommand(abi.CMConnect, paramsID, func(c cmCall, r abi.CMParamsRequest) error { return c.Connect(c.now, &r.Params) })
	onCMCommand(abi.CMAccept, paramsID, func(c cmCall, r abi.CMParamsRequest) error { return c.Accept(c.now, &r.Params) })
	onCMCommand(abi.CMReject, paramsID, func(c cmCall, r abi.CMParamsRequest) error { return c.Reject(c.now, r.Reason, &r.Params) })
	onCMCommand(abi.CMEstablish, objectID, func(c cmCall, _ abi.Object) error { return c.Establish() })
	onCMCommand(abi.CMNotify, objectID, func(c cmCall, _ abi.Object) error { return c.Notify() })
	onCMCommand(abi.CMDisconnect, objectID, func(c cmCall, _ abi.Object) error { return c.Disconnect(c.now) })
}

func objectID(r abi.Object) abi.Handle          { return r.Handle }
func paramsID(r abi.CMParamsRequest) abi.Handle { return r.ID }
func groupID(r abi.CMGroupRequest) abi.Handle   { return r.ID }

const cmIDRole = "connection manager's ID"

// onCMID registers a call on the ID that its request names.
func onCMID[Request, Reply comparable](c abi.Call[Request, Reply], handle func(Request) abi.Handle, f func(cmCall, Request) (Reply, error)) {
	onDevice(c, func(s *session, r Request) (reply Reply, err error) {
		id, err := lookup[*cmID](s, handle(r), cmIDRole)
		if err != nil {
			return reply, err
		}
		err = s.afterDeparted(func() (err error) {
			id.Call(func(now transport.Time) { reply, err = f(cmCall{id, s, now}, r) })
			return err
		})
		return reply, err
	})
}

// onCMCommand is onCMID for a call with an empty reply.
func onCMCommand[Request comparable](c abi.Call[Request, abi.Empty], handle func(Request) abi.Handle, f func(cmCall, Request) error) {
	onCMID(c, handle, func(call cmCall, r Request) (abi.Empty, error) { return abi.Empty{}, f(call, r) })
}

func (s *session) createCMID(r abi.CMCreateRequest) (abi.Object, error) {
	id := &cmID{}
	err := s.create(id, resourceCMIDs, 0, func() error {
		channel, needed, err := s.findChannel(r.Channel, "event channel")
		if err == nil {
			id.use(needed...)
			id.CMID, err = s.dev.NewCMID(r, queue.Subscriber{Channel: channel, Handle: id.handle}, s.privileged())
		}
		return err
	})
	return abi.Object{Handle: id.handle}, err
}

func (id *cmID) release(*session) error {
	id.Close()
	return nil
}

func (s *session) setCMOption(r abi.CMOptionRequest) (abi.Empty, error) {
	id, err := lookup[*cmID](s, r.ID, cmIDRole)
	if err != nil {
		return abi.Empty{}, err
	}
	if r.Option != abi.CMOptionFollowQP {
		id.Call(func(transport.Time) { err = id.SetOption(r.Option, r.Value) })
		return abi.Empty{}, err
	}
	q, err := lookup[*qp](s, abi.Handle(r.Value), "QP")
	if err != nil {
		return abi.Empty{}, err
	}
	return abi.Empty{}, id.Follow(q.QP)
}

// reserveHeap charges for what an ID may come to keep besides itself.
func (c cmCall) reserveHeap(size int) error {
	return c.session.surcharge(&c.header, cost{resourceHeap: max(0, heapPerCMID+int64(size)-c.cost[resourceHeap])})
}

func (c cmCall) bind(r abi.CMBindRequest) (abi.CMInfo, error) {
	err := c.Bind(r.Address.AddrPort())
	return c.Describe(), err
}

func (c cmCall) listen(r abi.CMListenRequest) (abi.CMInfo, error) {
	places := min(cmp.Or(r.Backlog, abi.CMMaxBacklog), abi.CMMaxBacklog)
	err := c.reserveHeap(int(places) * heapPerRequest)
	if err == nil {
		err = c.Listen(r.Backlog)
	}
	return c.Describe(), err
}

func (c cmCall) take(r abi.CMTake) (abi.CMInfo, error) {
	if r.ID == 0 {
		return c.Hand(c.now, r.Request, nil)
	}
	taker, err := lookup[*cmID](c.session, r.ID, "new ID")
	if err != nil {
		return abi.CMInfo{}, err
	}
	return c.Hand(c.now, r.Request, taker.CMID)
}

func (c cmCall) migrate(r abi.CMMigrateRequest) error {
	channel, needed, err := c.session.findChannel(r.Channel, "event channel")
	if err == nil {
		err = c.Migrate(channel, r.Seen)
	}
	if err == nil {
		c.dropUses()
		c.use(needed...)
	}
	return err
}

func (c cmCall) join(r abi.CMGroupRequest) error {
	return c.Join(r, func(groups int) error { return c.reserveHeap(groups * heapPerObject) })
}
