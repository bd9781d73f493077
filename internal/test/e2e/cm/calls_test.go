package cm

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

// A caller uses the daemon's calls directly, as a librdmacm does.
type caller struct {
	t    *testing.T
	conn *abi.Conn
}

func (n node) newCaller(t *testing.T) caller {
	conn, _, err := dial.Connect(dial.Options{Socket: n.socket})
	rig.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	c := caller{t, conn}
	do(c, abi.Open, abi.DeviceRequest{})
	return c
}

func do[Request, Reply comparable](c caller, call abi.Call[Request, Reply], request Request) Reply {
	c.t.Helper()
	reply, err := call.Do(c.conn, request)
	rig.Check(c.t, err)
	return reply
}

func refused[Request, Reply comparable](c caller, call abi.Call[Request, Reply], request Request, want syscall.Errno) {
	c.t.Helper()
	_, err := call.Do(c.conn, request)
	wantError(c.t, err, want)
}

type channel struct {
	t      *testing.T
	handle abi.Handle
	socket *net.UnixConn
}

func (c caller) newChannel() channel {
	reply, fds, err := abi.CreateChannel.Exchange(c.conn, abi.Empty{})
	rig.Check(c.t, err)
	socket, err := abi.AdoptSocket(fds[0])
	rig.Check(c.t, err)
	c.t.Cleanup(func() { socket.Close() })
	rig.Check(c.t, socket.SetDeadline(time.Now().Add(testhost.Patience)))
	return channel{c.t, reply.Handle, socket}
}

func (ch channel) expect(id abi.Handle, want abi.CMEventType) abi.CMEvent {
	ch.t.Helper()
	message := make([]byte, abi.MaxMessage)
	n, err := ch.socket.Read(message)
	rig.Check(ch.t, err)
	e := abi.Decode[abi.CMEvent](message[:n])
	if e.Kind != abi.EventCM || e.Type != want || e.Handle != id {
		ch.t.Fatalf("got the event %d for ID %d, want %d for %d", e.Type, e.Handle, want, id)
	}
	return e
}

func (c caller) newID(ch channel, space abi.CMSpace) abi.Handle {
	return do(c, abi.CMCreate, abi.CMCreateRequest{Channel: ch.handle, Space: space}).Handle
}

func (c caller) connect(ch channel, port uint16) abi.Handle {
	id := c.newID(ch, abi.CMSpaceTCP)
	do(c, abi.CMResolveAddr, abi.CMResolveRequest{ID: id, Dest: localhost(port)})
	ch.expect(id, abi.CMAddrResolved)
	do(c, abi.CMResolveRoute, abi.Object{Handle: id})
	ch.expect(id, abi.CMRouteResolved)
	do(c, abi.CMConnect, abi.CMParamsRequest{ID: id})
	return id
}

func localhost(port uint16) abi.CMAddress {
	return abi.CMAddressOf(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), port))
}

func TestCallsOnALoopbackDaemon(t *testing.T) {
	n := startDaemon(t, testhost.Local, "--loopback")
	t.Run("backlog and migration", func(t *testing.T) { testBacklogAndMigration(n.newCaller(t)) })
	t.Run("groups", func(t *testing.T) { testGroups(n.newCaller(t)) })
	t.Run("misuse", func(t *testing.T) { testMisuse(n.newCaller(t)) })
	t.Run("a datagram for QP 1 that is no MAD", func(t *testing.T) {
		p := n.open(t)
		ah, err := p.pd.CreateAH(verbs.Path{Dest: localhost(0).IP.Addr()})
		rig.Check(t, err)
		rig.Check(t, p.newQP(t, verbs.UD).PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("junk"), To: verbs.Destination{AH: ah, QPN: 1}}))
		testhost.Eventually(t, "it is counted", func() bool { return n.stats(t).Counters["drop_cm_malformed"] == 1 })
	})
}

func testBacklogAndMigration(c caller) {
	clients, first, second := c.newChannel(), c.newChannel(), c.newChannel()
	l := c.newID(first, abi.CMSpaceTCP)
	port := do(c, abi.CMListen, abi.CMListenRequest{ID: l, Backlog: 2}).Local.Port
	early, late := c.connect(clients, port), c.connect(clients, port)
	waiting := c.connect(clients, port) // It finds the backlog full.

	seen := first.expect(l, abi.CMConnectRequest)
	refused(c, abi.Destroy, abi.Object{Handle: first.handle}, syscall.EBUSY)
	do(c, abi.CMMigrate, abi.CMMigrateRequest{ID: l, Channel: second.handle, Seen: seen.Serial})
	do(c, abi.Destroy, abi.Object{Handle: first.handle})
	do(c, abi.CMTakeRequest, abi.CMTake{Listener: l, Request: second.expect(l, abi.CMConnectRequest).Request})
	clients.expect(late, abi.CMRejected)
	do(c, abi.CMTakeRequest, abi.CMTake{Listener: l, Request: second.expect(l, abi.CMConnectRequest).Request})
	equal(c.t, clients.expect(waiting, abi.CMRejected).Status, int32(verbs.RejectByApplication))

	server := c.newID(second, abi.CMSpaceTCP)
	info := do(c, abi.CMTakeRequest, abi.CMTake{ID: server, Listener: l, Request: seen.Request})
	equal(c.t, info.Remote, do(c, abi.CMQuery, abi.Object{Handle: early}).Local)
	equal(c.t, info.Source, localhost(0).IP)
	do(c, abi.CMAccept, abi.CMParamsRequest{ID: server})
	clients.expect(early, abi.CMConnectResponse)
	do(c, abi.CMNotify, abi.Object{Handle: server})
	second.expect(server, abi.CMEstablished)
	do(c, abi.CMEstablish, abi.Object{Handle: early})
	do(c, abi.CMDisconnect, abi.Object{Handle: server})
	clients.expect(early, abi.CMDisconnected)
	second.expect(server, abi.CMDisconnected)
	second.expect(server, abi.CMTimewaitExit)
}

func testGroups(c caller) {
	ch := c.newChannel()
	join := abi.CMGroupRequest{ID: c.newID(ch, abi.CMSpaceUDP), Group: abi.GIDOf(netip.MustParseAddr("239.1.2.3")), Context: 1 << 40}
	refused(c, abi.CMJoin, join, syscall.EINVAL)
	do(c, abi.CMBind, abi.CMBindRequest{ID: join.ID, Address: localhost(0)})
	do(c, abi.CMJoin, join)
	if e := ch.expect(join.ID, abi.CMMulticastJoin); e.Context != join.Context || e.Path.Dest != join.Group || e.Params.QPN != ib.MulticastQPN {
		c.t.Fatalf("the event is %+v", e)
	}
	refused(c, abi.CMJoin, join, syscall.EADDRINUSE)
	do(c, abi.CMLeave, join)
	refused(c, abi.CMLeave, join, syscall.EADDRNOTAVAIL)
}

func testMisuse(c caller) {
	ch := c.newChannel()
	id := c.newID(ch, abi.CMSpaceTCP)
	refused(c, abi.CMCreate, abi.CMCreateRequest{Space: 1}, syscall.EINVAL)
	refused(c, abi.CMQuery, abi.Object{Handle: ch.handle}, syscall.EINVAL)
	refused(c, abi.CMBind, abi.CMBindRequest{ID: id}, syscall.EAFNOSUPPORT)
	refused(c, abi.CMSetOption, abi.CMOptionRequest{ID: id, Option: 9}, syscall.ENOSYS)
	refused(c, abi.CMTakeRequest, abi.CMTake{ID: id, Listener: id}, syscall.ECONNABORTED)
	for _, call := range []abi.Call[abi.CMParamsRequest, abi.Empty]{abi.CMConnect, abi.CMAccept, abi.CMReject} {
		refused(c, call, abi.CMParamsRequest{ID: id}, syscall.EINVAL)
	}
	for _, call := range []abi.Call[abi.Object, abi.Empty]{abi.CMResolveRoute, abi.CMEstablish, abi.CMNotify, abi.CMDisconnect} {
		refused(c, call, abi.Object{Handle: id}, syscall.EINVAL)
	}
	do(c, abi.CMResolveAddr, abi.CMResolveRequest{ID: id, Dest: localhost(7)})
	ch.expect(id, abi.CMAddrResolved)
	do(c, abi.CMResolveRoute, abi.Object{Handle: id})
	refused(c, abi.CMConnect, abi.CMParamsRequest{ID: id, Params: abi.CMParams{DataLength: 255}}, syscall.EINVAL)
}
