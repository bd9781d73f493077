package rdmanet_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
	"github.com/rxed/rxed/verbs/rdmanet"
)

// A service is a listener on host 1 of a network, with a dialer on host 0.
type service struct {
	*embedded.Network
	t        *testing.T
	dialer   rdmanet.Dialer
	listener net.Listener
}

func newService(t *testing.T, d rdmanet.Dialer, lc rdmanet.ListenConfig) *service {
	const seed = 1
	t.Logf("seed %d", seed)
	s := &service{Network: rig.Must(embedded.NewNetwork(embedded.NetworkConfig{Hosts: 2, Seed: seed}))(t), t: t, dialer: d}
	t.Cleanup(func() { check(t, s.Close()) })
	s.dialer.Device = rig.Must(s.Open(0))(t)
	s.listen(lc)
	return s
}

func plainService(t *testing.T) *service {
	return newService(t, rdmanet.Dialer{}, rdmanet.ListenConfig{})
}

func (s *service) listen(lc rdmanet.ListenConfig) {
	lc.Device = rig.Must(s.Open(1))(s.t)
	l := rig.Must(lc.Listen(s.t.Context(), "rdma", serviceAddress))(s.t)
	s.t.Cleanup(func() { check(s.t, l.Close()) })
	s.listener = l
}

const serviceAddress = "192.0.2.2:7000"

func (s *service) dial() (net.Conn, error) {
	return s.dialer.DialContext(rig.Context(s.t), "rdma", serviceAddress)
}

func (s *service) connect() (client, server *rdmanet.Conn) {
	s.t.Helper()
	return rig.Must(s.dial())(s.t).(*rdmanet.Conn), rig.Must(s.listener.Accept())(s.t).(*rdmanet.Conn)
}

func transfer(t testing.TB, from, to net.Conn, want []byte) {
	t.Helper()
	sent, got := make(chan error), make([]byte, len(want))
	go func() { sent <- rig.Err(from.Write(want)) }()
	if err := errors.Join(rig.Err(io.ReadFull(to, got)), <-sent); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%d bytes did not arrive as they were sent; the error is %v", len(want), err)
	}
}

func TestConnectionsShareAQPAndDifferInAddress(t *testing.T) {
	s := plainService(t)
	first, _ := s.connect()
	seen := map[net.Addr]bool{first.LocalAddr(): true}
	for range 100 {
		client, server := s.connect()
		if client.QP() != first.QP() || seen[client.LocalAddr()] || client.LocalAddr() != server.RemoteAddr() || client.RemoteAddr() != server.LocalAddr() {
			t.Fatalf("%v to %v on QP %d is known to the server as %v to %v, after %v on QP %d",
				client.LocalAddr(), client.RemoteAddr(), client.QP().QPN(), server.RemoteAddr(), server.LocalAddr(), seen, first.QP().QPN())
		}
		seen[client.LocalAddr()] = true
	}
}

func TestUnreadConnectionsHoldUpNoOther(t *testing.T) {
	s, want := plainService(t), noise(bufferSize)
	var stalled []net.Conn
	for range 6 { // Three times what the ring holds.
		client, server := s.connect()
		rig.Must(client.Write(want))(t)
		check(t, client.Close())
		stalled = append(stalled, server)
	}
	client, server := s.connect()
	transfer(t, client, server, noise(5*bufferSize))
	for _, c := range stalled {
		if !bytes.Equal(rig.Must(io.ReadAll(c))(t), want) {
			t.Fatal("a connection that was read late has other bytes than were sent")
		}
	}
}

// shortReads leaves the rest of what has arrived in the ring, as a small buffer does.
type shortReads struct {
	net.Conn
	limit int
}

func (r shortReads) Read(p []byte) (int, error) { return r.Conn.Read(p[:min(len(p), r.limit)]) }

func TestManyStreamsStayApartUnderFaults(t *testing.T) {
	s, all := plainService(t), noise(1<<20)
	check(t, s.SetFaults(embedded.Faults{Loss: 0.01, Duplicate: 0.01, Reorder: 0.01}))
	var running sync.WaitGroup
	for i := range uint64(16) {
		client, server := s.connect()
		running.Go(func() {
			random := rand.New(rand.NewPCG(i, 0))
			for range 24 {
				part := all[random.IntN(1000):][:1+random.IntN(1<<random.IntN(20))]
				transfer(t, client, shortReads{server, 1 + random.IntN(9999)}, part)
				client, server = server, client
			}
			if err := errors.Join(client.Close(), server.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
}

func TestIdleRingsLeaveMemoryAndWorkAgain(t *testing.T) {
	t.Parallel()
	client, server := plainService(t).connect()
	for range 2 {
		transfer(t, client, server, noise(4*bufferSize+3))
		transfer(t, server, client, noise(4*bufferSize+5))
		rig.Must(client.Write([]byte("unread")))(t)
		testhost.Eventually(t, "the rings are freed", func() bool { return max(client.RingMemory(t), server.RingMemory(t)) <= 48<<10 })
		got := make([]byte, 6)
		if rig.Must(io.ReadFull(server, got))(t); string(got) != "unread" {
			t.Fatalf("read %q after the ring was freed", got)
		}
	}
}

func TestReadsThatEndAtOddPlacesLeaveTheRingSound(t *testing.T) {
	t.Parallel()
	client, server := plainService(t).connect()
	want := noise(bufferSize * 3 / 4)
	rig.Must(client.Write(want))(t)
	check(t, client.CloseWrite())
	got := make([]byte, len(want))
	for at, n := 0, 1; at+n < len(got); at, n = at+n, 1000 {
		rig.Must(io.ReadFull(server, got[at:][:n]))(t)
	}
	testhost.Eventually(t, "the ring is freed", func() bool {
		transfer(t, server, client, noise(1))
		return t.Failed() || server.RingMemory(t) <= 48<<10
	})
}

func TestTheQPGoesAfterItsLastConnection(t *testing.T) {
	t.Parallel()
	s := plainService(t)
	client, server := s.connect()
	check(t, errors.Join(client.Close(), server.Close()))
	<-client.Ended()
	<-server.Ended()
	client, server = s.connect()
	transfer(t, client, server, noise(1))
}

func TestConnectionsOutliveTheirListenerAndDialsFindTheNext(t *testing.T) {
	s := plainService(t)
	client, server := s.connect()
	unaccepted := rig.Must(s.dial())(t)
	check(t, s.listener.Close())
	if _, err := unaccepted.Read(make([]byte, 1)); err == nil {
		t.Fatal("read from a connection that nobody has accepted")
	}
	wantError(t, rig.Err(s.dial()), syscall.ECONNREFUSED)
	s.listen(rdmanet.ListenConfig{})
	second, accepted := s.connect()
	transfer(t, second, accepted, noise(9))
	transfer(t, client, server, noise(9))
}

func TestWritingToAClosedPeerFails(t *testing.T) {
	client, server := plainService(t).connect()
	check(t, server.Close())
	wantError(t, rig.Err(client.Write(noise(2*bufferSize))), syscall.ECONNRESET)
}

func TestAFullBacklogRefusesUntilAccept(t *testing.T) {
	s := plainService(t)
	var dialing sync.WaitGroup
	for range 64 {
		dialing.Go(func() {
			for range 4096 / 64 {
				if _, err := s.dial(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	dialing.Wait()
	wantError(t, rig.Err(s.dial()), syscall.ECONNREFUSED)
	rig.Must(s.listener.Accept())(t)
	rig.Must(s.dial())(t)
}

func TestTheSmallerBufferHolds(t *testing.T) {
	for _, sizes := range [][2]int{{5000, 0}, {8 << 20, 5000}, {3 << 20, 4 << 20}} {
		client, server := newService(t, rdmanet.Dialer{BufferSize: sizes[0]}, rdmanet.ListenConfig{BufferSize: sizes[1]}).connect()
		want := noise(min(sizes[0], max(sizes[1], 5000)))
		rig.Must(server.Write(want))(t)
		check(t, server.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
		wantError(t, rig.Err(server.Write(want[:1])), os.ErrDeadlineExceeded)
		transfer(t, client, server, noise(3*len(want)))
	}
}

func TestAPeerThatBreaksTheRulesLosesOnlyItsOwnQP(t *testing.T) {
	s := plainService(t)
	s.dialer.KeepAlive = time.Hour
	bystander, accepted := s.connect()
	for i, forged := range [][2]int{{0, bufferSize + 1}, {1, 1}, {4, 0}, {5, 0}, {6, 0}, {7, 0}, {8, 0}} {
		s.dialer.KeepAlive = time.Minute + time.Duration(i)
		client, server := s.connect()
		client.Forge(uint8(forged[0]), forged[1])
		wantError(t, rig.Err(server.Read(make([]byte, 1))), syscall.EPROTO)
		wantError(t, rig.Err(client.Read(make([]byte, 1))), syscall.ECONNRESET)
	}
	wantError(t, rig.Err(rdmanet.DialWithBuffer(t.Context(), s.dialer.Device, serviceAddress, 3)), syscall.ECONNREFUSED)
	transfer(t, bystander, accepted, noise(9))
}

func TestAPeerThatCannotShareGetsANetConn(t *testing.T) {
	a, b := devices(t)
	l := listen(t, b)
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, err := rdmanet.DialWithBuffer(t.Context(), a, l.Addr().String(), 0)
		if err != nil {
			return nil, nil, nil, err
		}
		server, err := l.Accept()
		return client, server, func() {
			client.Close()
			server.Close()
			wantError(t, rig.Err(client.QP().Query()), verbs.ErrClosed)
		}, err
	})
}

func TestACrowdOfReadersIsWokenAndHearsOfItsPeersExit(t *testing.T) {
	s := plainService(t)
	var clients []net.Conn
	var woken, reset sync.WaitGroup
	for range 1000 {
		client, server := s.connect()
		clients = append(clients, client)
		woken.Add(1)
		reset.Go(func() {
			_, first := server.Read(make([]byte, 1))
			woken.Done()
			if _, second := server.Read(make([]byte, 1)); first != nil || !errors.Is(second, syscall.ECONNRESET) {
				t.Errorf("the reads gave %v and %v", first, second)
			}
		})
	}
	for _, c := range clients {
		rig.Must(c.Write([]byte{1}))(t)
	}
	woken.Wait()
	check(t, s.dialer.Device.Close())
	reset.Wait()
}
