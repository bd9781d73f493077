package rdmanet_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/rdmanet"
)

func TestAStreamSurvivesAnOutageOfFiveSeconds(t *testing.T) {
	t.Parallel()
	s := plainService(t)
	client, server := s.connect()
	transfer(t, client, server, noise(bufferSize))
	check(t, s.Partition(1))
	defer time.AfterFunc(5*time.Second, s.Heal).Stop()
	transfer(t, client, server, noise(3*bufferSize))
}

func TestKeepAliveFindsADeadHostAndSparesALiveOne(t *testing.T) {
	t.Parallel()
	const keepAlive, userTimeout = 10 * time.Millisecond, 1500 * time.Millisecond
	for dead := range 2 {
		s := newService(t, rdmanet.Dialer{KeepAlive: keepAlive, UserTimeout: userTimeout}, rdmanet.ListenConfig{KeepAlive: keepAlive, UserTimeout: userTimeout})
		client, server := s.connect()
		time.Sleep(10 * keepAlive)
		transfer(t, client, server, noise(1))
		check(t, s.Kill(dead))
		survivor := []net.Conn{server, client}[dead]
		check(t, survivor.SetDeadline(time.Now().Add(testhost.Patience)))
		wantError(t, rig.Err(survivor.Read(make([]byte, 1))), syscall.ETIMEDOUT)
	}
}

func TestDialReachesAHostThatHasRestartedWithoutAWord(t *testing.T) {
	t.Parallel()
	s := plainService(t)
	s.connect()
	check(t, s.Restart(1))
	s.listen(rdmanet.ListenConfig{})
	client, server := s.connect()
	transfer(t, client, server, noise(9))
}

func TestDialsWithAShortTimeoutReachItToo(t *testing.T) {
	t.Parallel()
	s := newService(t, rdmanet.Dialer{UserTimeout: time.Hour}, rdmanet.ListenConfig{})
	s.connect()
	check(t, s.Restart(1))
	s.listen(rdmanet.ListenConfig{})
	s.dialer.Timeout = 400 * time.Millisecond
	testhost.Eventually(t, "a dial succeeds", func() bool { return rig.Err(s.dial()) == nil })
}

// This is how net/http gives up a request, and its caller waits meanwhile.
func TestACloseThatInterruptsAReadDoesNotWaitOutAnOutage(t *testing.T) {
	t.Parallel()
	s := plainService(t)
	shared, sharedServer := s.connect()
	plain := rig.Must(rdmanet.DialWithBuffer(t.Context(), s.dialer.Device, serviceAddress, 0))(t)
	plainServer := rig.Must(s.listener.Accept())(t)
	check(t, s.Partition(1))
	for _, client := range []*rdmanet.Conn{shared, plain} {
		rig.Must(client.Write([]byte("late")))(t)
		read := make(chan error)
		go func() { read <- rig.Err(client.Read(make([]byte, 1))) }()
		testhost.Eventually(t, "the read blocks", client.Blocked)
		rig.Refused(t, client.Close(), syscall.ECONNABORTED, "4 bytes", "silent for 1s")
		wantError(t, <-read, net.ErrClosed)
	}
	s.Heal()
	for _, server := range []net.Conn{sharedServer, plainServer} {
		if got := rig.Must(io.ReadAll(server))(t); string(got) != "late" {
			t.Fatalf("read %q after the outage", got)
		}
	}
	<-plain.Ended()
}

func TestADialThatTimesOutNeverReachesAccept(t *testing.T) {
	t.Parallel()
	s := plainService(t)
	s.dialer.UserTimeout = 3 * time.Second
	hasty := s.dialer
	hasty.Timeout = 20 * time.Millisecond
	for range 2 { // Without a QP to share, and with one.
		check(t, s.Partition(1))
		_, err := hasty.Dial("tcp", serviceAddress)
		if failure, ok := errors.AsType[*net.OpError](err); !ok || !failure.Timeout() {
			t.Fatalf("got %v, want a timeout", err)
		}
		s.Heal()
		client, server := s.connect()
		if client.LocalAddr() != server.RemoteAddr() {
			t.Fatalf("accepted %v in place of %v", server.RemoteAddr(), client.LocalAddr())
		}
	}
}

func TestSourceAndTrafficClassReachThePath(t *testing.T) {
	source := netip.MustParseAddr("127.0.0.9")
	socket := rig.Loopback(t, 1).Socket
	l := rig.Must((&rdmanet.ListenConfig{Socket: socket, TrafficClass: 32}).Listen(t.Context(), "tcp4", ":0"))(t)
	defer l.Close()
	address := netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), l.Addr().(rdmanet.Addr).Port())
	client := rig.Must((&rdmanet.Dialer{Socket: socket, LocalAddr: source, TrafficClass: 104}).Dial("rdma", address.String()))(t)
	defer client.Close()
	server := rig.Must(l.Accept())(t)
	defer server.Close()
	class := func(c net.Conn) uint8 { return rig.Must(c.(*rdmanet.Conn).QP().Query())(t).Path.TrafficClass }
	if from := server.RemoteAddr().(rdmanet.Addr).Addr(); from != source || class(client) != 104 || class(server) != 32 {
		t.Fatalf("the connection is from %v, with the classes %d and %d", from, class(client), class(server))
	}
}

func TestListenerAndDialerOutlastTheDaemon(t *testing.T) {
	config := daemon.Config{Loopback: true, Socket: rig.SocketPath(t), Workers: 1, Log: zap.NewNop()}
	lc, dialer := rdmanet.ListenConfig{Socket: config.Socket}, rdmanet.Dialer{Socket: config.Socket}
	wantError(t, rig.Err(lc.Listen(t.Context(), "rdma", ":0")), verbs.ErrNoDaemon)
	d := rig.Must(daemon.Start(config))(t)
	defer func() { check(t, d.Close()) }()
	l := rig.Must(lc.Listen(t.Context(), "rdma", "127.0.0.1:0"))(t)
	defer l.Close()
	for range 3 {
		var client net.Conn
		testhost.Eventually(t, "the listener is back", func() bool {
			client, _ = dialer.Dial("rdma", l.Addr().String())
			return client != nil
		})
		server := rig.Must(l.Accept())(t)
		transfer(t, client, server, noise(9))
		check(t, d.Close())
		if _, err := server.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
			t.Fatalf("a connection of the daemon that has stopped gave %v", err)
		}
		wantError(t, rig.Err(dialer.Dial("rdma", l.Addr().String())), verbs.ErrNoDaemon)
		d = rig.Must(daemon.Start(config))(t)
	}
}

func TestTheUsersOwnDaemonIsFound(t *testing.T) {
	if _, err := os.Lstat(dial.DefaultSocket); err == nil {
		t.Skip("the system's daemon would come first")
	}
	t.Setenv("RXED_SOCKET", "")
	temp := rig.Must(os.MkdirTemp("/tmp", "own"))(t)
	defer os.RemoveAll(temp)
	t.Setenv("TMPDIR", temp)
	check(t, os.Mkdir(filepath.Dir(dial.OwnSocket()), 0o700))
	d := rig.Must(daemon.Start(daemon.Config{Loopback: true, Socket: dial.OwnSocket(), Workers: 1, Log: zap.NewNop()}))(t)
	defer func() { check(t, d.Close()) }()
	l := rig.Must(new(rdmanet.ListenConfig).Listen(t.Context(), "rdma", "127.0.0.1:0"))(t)
	defer l.Close()
	check(t, rig.Must(new(rdmanet.Dialer).Dial("rdma", l.Addr().String()))(t).Close())
}

func TestAListenerEndsWithTheProgramsOwnDevice(t *testing.T) {
	s := plainService(t)
	check(t, s.Kill(1))
	wantError(t, rig.Err(s.listener.Accept()), verbs.ErrDeviceLost)
}

func TestBadOptionsAreRefused(t *testing.T) {
	dev, _ := devices(t)
	var none context.Context
	try := func(d rdmanet.Dialer, network, address string) error {
		d.Device = dev
		return rig.Err(d.Dial(network, address))
	}
	for words, err := range map[string]error{
		"BufferSize is 1":    try(rdmanet.Dialer{BufferSize: 1}, "rdma", serviceAddress),
		"UserTimeout is -1s": try(rdmanet.Dialer{UserTimeout: -time.Second}, "rdma", serviceAddress),
		"use rdma, tcp":      try(rdmanet.Dialer{}, "udp", serviceAddress),
		"address for tcp6":   try(rdmanet.Dialer{}, "tcp6", serviceAddress),
		"host:port":          try(rdmanet.Dialer{}, "rdma", "192.0.2.2"),
		"0 to 65535":         try(rdmanet.Dialer{}, "rdma", "192.0.2.2:70000"),
		"BufferSize is -1":   rig.Err((&rdmanet.ListenConfig{Device: dev, BufferSize: -1}).Listen(t.Context(), "rdma", ":0")),
		"context is nil":     rig.Err((&rdmanet.ListenConfig{Device: dev}).Listen(none, "rdma", ":0")),
	} {
		rig.Refused(t, err, verbs.ErrInvalid, words)
	}
}
