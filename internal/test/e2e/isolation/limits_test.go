package isolation

import (
	"fmt"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

// A maker makes one object of a client.
type maker func(*raw) (abi.Handle, error)

func object(o abi.Object, err error) (abi.Handle, error)    { return o.Handle, err }
func queue(q abi.QueueReply, err error) (abi.Handle, error) { return q.Handle, err }
func keyed(k abi.KeyReply, err error) (abi.Handle, error)   { return k.Handle, err }

func makeChannel(c *raw) (abi.Handle, error) {
	return object(abi.CreateChannel.Do(c.Conn, abi.Empty{}))
}
func makeCQ(c *raw) (abi.Handle, error) {
	return queue(abi.CreateCQ.Do(c.Conn, abi.CQRequest{Depth: 1}))
}
func makeXRCD(c *raw) (abi.Handle, error) {
	return object(abi.OpenXRCD.Do(c.Conn, abi.XRCDRequest{Create: true}))
}

// regionMaker registers the same memory again and again. None of it is ever touched.
func regionMaker(t testing.TB, size int) maker {
	fd, mapping, err := abi.NewMemory("test", size)
	rig.Check(t, err)
	t.Cleanup(func() { abi.CloseAll(fd); abi.Unmap(mapping) })
	return func(c *raw) (abi.Handle, error) { return keyed(abi.RegisterMR.Do(c.Conn, abi.MRRequest{PD: c.pd}, fd)) }
}

// exhaust makes objects until one is refused, and returns their number, the last, and the refusal.
func exhaust(c *raw, create maker) (n int, last abi.Handle, err error) {
	for ; n <= 1<<18; n++ {
		h, err := create(c)
		if err != nil {
			return n, last, err
		}
		last = h
	}
	return n, last, nil
}

func TestLimitsArePerUserAndGivenBack(t *testing.T) {
	d := loopback(t)
	cqs := map[*raw]abi.Handle{}
	for _, limit := range []struct {
		name      string
		max, fits int
		create    maker
	}{
		{"channels", 1 << 12, 1 << 12, makeChannel},
		{"xrcds", 1 << 10, 1 << 10, makeXRCD},
		{"cqs", 1 << 15, 1 << 15, makeCQ},
		{"memory_bytes", 64 << 30, 64, regionMaker(t, 1<<30)},
		{"srqs", 1 << 12, 1 << 12, func(c *raw) (abi.Handle, error) {
			return queue(abi.CreateSRQ.Do(c.Conn, abi.SRQRequest{PD: c.pd, Depth: 1}))
		}},
		{"qps", 1 << 15, 1 << 15, func(c *raw) (abi.Handle, error) {
			if cqs[c] == 0 {
				cqs[c] = rig.Must(makeCQ(c))(c.t)
			}
			q, err := abi.CreateQP.Do(c.Conn, abi.QPRequest{Type: ib.RC, PD: c.pd, SendCQ: cqs[c], RecvCQ: cqs[c]})
			return q.Handle, err
		}},
		{"pds", 1 << 16, 1<<16 - 2, func(c *raw) (abi.Handle, error) { return object(abi.AllocPD.Do(c.Conn, abi.Empty{})) }},
		{"mws", 1 << 16, 1 << 16, func(c *raw) (abi.Handle, error) {
			return keyed(abi.AllocMW.Do(c.Conn, abi.MWRequest{PD: c.pd, Type: 1}))
		}},
		{"ahs", 1 << 16, 1 << 16, func(c *raw) (abi.Handle, error) {
			return object(abi.CreateAH.Do(c.Conn, abi.AHRequest{PD: c.pd, Path: c.path()}))
		}},
		{"cm_ids", 1 << 16, 1 << 16, func(c *raw) (abi.Handle, error) {
			return object(abi.CMCreate.Do(c.Conn, abi.CMCreateRequest{Space: abi.CMSpaceTCP}))
		}},
	} {
		t.Run(limit.name, func(t *testing.T) {
			greedy, sibling, other := d.raw(t, alice), d.raw(t, alice), d.raw(t, bob)
			n, last, err := exhaust(greedy, limit.create)
			rig.Refused(t, err, unix.ENOMEM, fmt.Sprintf("this user's limit on %s, %d,", limit.name, limit.max))
			if n != limit.fits {
				t.Errorf("made %d, want %d", n, limit.fits)
			}
			rig.Refused(t, rig.Err(limit.create(sibling)), unix.ENOMEM, limit.name)
			rig.Must(limit.create(other))(t)

			call(greedy, abi.Destroy, abi.Object{Handle: last})
			rig.Must(limit.create(sibling))(t)
			rig.Check(t, greedy.Close())
			testhost.Eventually(t, "the limit to be given back", func() bool { return rig.Err(limit.create(sibling)) == nil })
		})
		testhost.Eventually(t, "the clients to go", func() bool { return d.Stats(t).Objects["connections"] == 0 })
	}
}

func TestConnectionsAreLimitedPerUser(t *testing.T) {
	d := loopback(t)
	var last *abi.Conn
	for range 1 << 10 {
		last = rig.Must(d.dial(t, alice))(t)
	}
	rig.Refused(t, rig.Err(d.dial(t, alice)), unix.ENOMEM, "this user's limit on connections, 1024,")
	d.raw(t, bob)
	rig.Check(t, last.Close())
	testhost.Eventually(t, "the connection to be given back", func() bool { return rig.Err(d.dial(t, alice)) == nil })
}

func TestUsersCannotExhaustTheDaemonsMappings(t *testing.T) {
	var allowed int
	rig.Must(fmt.Sscan(string(rig.Must(os.ReadFile("/proc/sys/vm/max_map_count"))(t)), &allowed))(t)
	if allowed > 1<<17 {
		t.Skipf("vm.max_map_count is %d, which takes too long to reach", allowed)
	}
	exhaustForAll(t, loopback(t), regionMaker(t, 1), "mappings", "vm.max_map_count")
}

func TestUsersCannotExhaustTheDaemonsDescriptors(t *testing.T) {
	exhaustForAll(t, start(t, testhost.NewHost(t), 512, "--loopback"), makeChannel, "descriptors", "open files")
}

// exhaustForAll has one user take all they can of what the kernel rations, and another the rest.
func exhaustForAll(t *testing.T, d daemon, create maker, name, remedy string) {
	n := newNeighbour(t, d, d)
	before := d.usage(t)
	first := d.raw(t, alice)
	_, _, err := exhaust(first, create)
	rig.Refused(t, err, unix.ENOMEM, "this user's limit on "+name, remedy)
	newNeighbour(t, d, d).works()

	second := d.raw(t, bob)
	_, _, err = exhaust(second, create)
	rig.Refused(t, err, unix.ENOMEM, "all users' limit on "+name, remedy)
	conn, err := d.dial(t, carol)
	if err == nil {
		err = rig.Err(abi.Open.Do(conn, abi.DeviceRequest{}))
	}
	rig.Refused(t, err, unix.ENOMEM, "all users' limit on "+name)
	rig.Everything(n.a, n.b, 20000)

	rig.Check(t, first.Close())
	rig.Check(t, second.Close())
	// The second neighbour and Carol are still there.
	before.Descriptors, before.SharedMappings = before.Descriptors+12, before.SharedMappings+8
	d.awaitUsage(t, before)
	newNeighbour(t, d, d).works()
}

func TestSilentConnectionsLeaveDescriptorsForOthers(t *testing.T) {
	const files = 512
	d := start(t, testhost.NewHost(t), files, "--loopback")
	as(alice, func() {
		for range 2 * files {
			testhost.Eventually(t, "room in the socket's backlog", func() bool {
				conn, err := net.Dial("unixpacket", d.Socket)
				if err == nil {
					t.Cleanup(func() { _ = conn.Close() })
				}
				return err == nil
			})
		}
	})
	newNeighbour(t, d, d).works()
}

// The kernel counts descriptors in unread messages against their sender's limit on open files.
func TestUnreadRepliesLeaveDescriptorsForOthers(t *testing.T) {
	d := start(t, testhost.NewHost(t), 512, "--loopback")
	before := d.usage(t)
	var conns []*abi.Conn
	for range 16 {
		conns = append(conns, rig.Must(d.dial(t, alice))(t))
	}
	for _, conn := range conns {
		for range 64 {
			_ = conn.Write(abi.Message{MessageHeader: abi.MessageHeader{Code: abi.Report.Code}}) // The daemon may hang up.
		}
	}
	for _, conn := range conns {
		testhost.Eventually(t, "the daemon to take the requests", func() bool { return unsent(t, conn) == 0 })
	}
	t.Run("neighbour", func(t *testing.T) { newNeighbour(t, d, d).works() })
	for _, conn := range conns {
		rig.Check(t, conn.Close())
	}
	d.awaitUsage(t, before)
}

func TestAConnectionCannotKeepItselfAlive(t *testing.T) {
	d := loopback(t)
	before := d.usage(t)
	c := d.raw(t, alice)
	rig.Check(t, rig.Must(c.SyscallConn())(t).Control(func(self uintptr) {
		rig.Refused(t, rig.Err(abi.OpenXRCD.Do(c.Conn, abi.XRCDRequest{Create: true}, int(self))), unix.EINVAL, "socket")
		// The replies fill the socket, and each request holds the client's end of it.
		for range 400 {
			_ = c.Write(abi.Message{MessageHeader: abi.MessageHeader{Code: abi.QueryDevice.Code}, FDs: []int{int(self)}})
			if unsent(t, c.Conn) > 50<<10 {
				break
			}
		}
	}))
	rig.Check(t, c.Close())
	d.awaitUsage(t, before)
}

// unsent returns how many bytes the daemon has yet to take from a connection.
func unsent(t *testing.T, conn *abi.Conn) (n int) {
	rig.Check(t, rig.Must(conn.SyscallConn())(t).Control(func(fd uintptr) { n = rig.Must(unix.IoctlGetInt(int(fd), unix.SIOCOUTQ))(t) }))
	return n
}
