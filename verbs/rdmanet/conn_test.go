package rdmanet_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
	"github.com/rxed/rxed/verbs/rdmanet"
)

const bufferSize = 1 << 20 // The default.

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func devices(t testing.TB) (a, b *verbs.Device) {
	t.Helper()
	a, b, err := embedded.Pair()
	check(t, err)
	t.Cleanup(func() { check(t, errors.Join(a.Close(), b.Close())) })
	return a, b
}

func listen(t testing.TB, dev *verbs.Device) net.Listener {
	t.Helper()
	l, err := rdmanet.Listen(dev, "192.0.2.2:0")
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	return l
}

func connect(t testing.TB, a, b *verbs.Device) (client *rdmanet.Conn, server net.Conn) {
	t.Helper()
	l := listen(t, b)
	client, err := rdmanet.Dial(t.Context(), a, l.Addr().String())
	check(t, err)
	server, err = l.Accept()
	check(t, err)
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return client, server
}

func pipe(t testing.TB) (client *rdmanet.Conn, server net.Conn) {
	a, b := devices(t)
	return connect(t, a, b)
}

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(b)
	return b
}

func TestBehavesAsANetConn(t *testing.T) {
	a, b := devices(t)
	l := listen(t, b)
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, err := rdmanet.Dial(t.Context(), a, l.Addr().String())
		if err != nil {
			return nil, nil, nil, err
		}
		server, err := l.Accept()
		return client, server, func() {
			client.Close()
			server.Close()
		}, err
	})
}

func TestHalfCloseLeavesTheOtherDirectionOpen(t *testing.T) {
	client, server := pipe(t)
	want := noise(3*bufferSize + 17)
	sent := make(chan error, 1)
	go func() {
		_, err := client.Write(want)
		sent <- errors.Join(err, client.CloseWrite())
	}()
	got, err := io.ReadAll(server)
	check(t, errors.Join(err, <-sent))
	_, err = client.Write([]byte("more"))
	wantError(t, err, syscall.EPIPE)

	go func() {
		_, err := server.Write(got)
		sent <- errors.Join(err, server.Close())
	}()
	got, err = io.ReadAll(client)
	check(t, errors.Join(err, <-sent))
	if !bytes.Equal(got, want) {
		t.Fatalf("the echo has %d bytes and differs from the %d sent", len(got), len(want))
	}
}

func TestWriterStopsAtAFullRingAndLosesNothing(t *testing.T) {
	client, server := pipe(t)
	want := noise(bufferSize + 1)
	for i := 0; i < bufferSize; i += 16 { // Far more messages than there are receives.
		_, err := client.Write(want[i : i+16])
		check(t, err)
	}
	check(t, client.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	_, err := client.Write(want[bufferSize:])
	wantError(t, err, os.ErrDeadlineExceeded)

	check(t, client.Close()) // The server has not read a byte yet.
	got, err := io.ReadAll(server)
	check(t, err)
	if !bytes.Equal(got, want[:bufferSize]) {
		t.Fatalf("read %d bytes that differ from the %d written", len(got), bufferSize)
	}
}

func TestLosingThePeerIsNotTheEndOfTheStream(t *testing.T) {
	a, b := devices(t)
	client, server := connect(t, a, b)
	_, err := server.Write([]byte("ab"))
	check(t, err)
	_, err = client.Read(make([]byte, 1))
	check(t, err)

	check(t, a.Close())
	_, err = server.Read(make([]byte, 1))
	wantError(t, err, syscall.ECONNRESET)
	rest, err := io.ReadAll(client) // Its ring outlives the device.
	if wantError(t, err, verbs.ErrClosed); string(rest) != "b" {
		t.Fatalf("read %q after the device was closed, want the rest", rest)
	}
}

func TestOtherProtocolsAreTurnedAway(t *testing.T) {
	a, b := devices(t)
	pd, err := a.AllocPD()
	check(t, err)
	cq, err := a.CreateCQ(1)
	check(t, err)
	qp, err := pd.CreateQP(verbs.QPConfig{SendCQ: cq})
	check(t, err)
	_, err = qp.Dial(t.Context(), listen(t, b).Addr().String(), verbs.ConnConfig{})
	wantError(t, err, syscall.ECONNREFUSED)

	foreign, err := a.Listen(verbs.RC, "192.0.2.1:0")
	check(t, err)
	dialed := make(chan error)
	go func() {
		_, err := rdmanet.Dial(t.Context(), b, foreign.Addr().String())
		dialed <- err
	}()
	request, err := foreign.Next(t.Context())
	check(t, err)
	_, err = request.Accept(t.Context(), qp, verbs.ConnConfig{})
	check(t, err)
	wantError(t, <-dialed, syscall.EPROTO)
}

func TestClosedListenerRefusesAndStopsAccepting(t *testing.T) {
	a, b := devices(t)
	l := listen(t, b)
	check(t, l.Close())
	_, err := l.Accept()
	wantError(t, err, net.ErrClosed)
	_, err = rdmanet.Dial(t.Context(), a, l.Addr().String())
	wantError(t, err, syscall.ECONNREFUSED)
}

func BenchmarkStream(b *testing.B) {
	client, server := pipe(b)
	block := noise(64 << 10)
	go func() {
		for {
			if _, err := client.Write(block); err != nil {
				return
			}
		}
	}()
	into := make([]byte, len(block))
	b.SetBytes(int64(len(block)))
	for b.Loop() {
		_, err := io.ReadFull(server, into)
		check(b, err)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	client, server := pipe(b)
	go func() { _, _ = io.Copy(server, server) }()
	message := make([]byte, 64)
	for b.Loop() {
		_, err := client.Write(message)
		check(b, err)
		_, err = io.ReadFull(client, message)
		check(b, err)
	}
}
