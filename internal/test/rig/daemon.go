package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// A Daemon is the control socket of a running daemon.
type Daemon struct{ Socket string }

// SocketPath returns a path for a control socket. The test's own folder may be too long for one.
func SocketPath(t testing.TB) string {
	t.Helper()
	dir := Must(os.MkdirTemp("", "rxed-"))(t)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "rxed.sock")
}

// Loopback starts a daemon with a loopback device inside the test's process.
func Loopback(t testing.TB, workers int) Daemon {
	t.Helper()
	config := daemon.Config{Loopback: true, Socket: SocketPath(t), Workers: workers, Log: zap.NewNop()}
	d := Must(daemon.Start(config))(t)
	t.Cleanup(func() { Check(t, d.Close()) })
	return Daemon{config.Socket}
}

// Pair returns two embedded devices on an in-memory link.
func Pair(t testing.TB) (a, b *verbs.Device) {
	t.Helper()
	a, b, err := embedded.Pair()
	Check(t, err)
	return Own(t, a), Own(t, b)
}

// Own closes a device when the test ends.
func Own(t testing.TB, dev *verbs.Device) *verbs.Device {
	t.Cleanup(func() { Check(t, dev.Close()) })
	return dev
}

// Open opens the daemon's first device.
func (d Daemon) Open(t testing.TB) *verbs.Device {
	t.Helper()
	return Own(t, Must(verbs.Open(verbs.WithSocket(d.Socket)))(t))
}

// Dial returns a bare control connection, which the caller closes.
func (d Daemon) Dial(t testing.TB) *abi.Conn {
	t.Helper()
	conn, _, err := dial.Connect(dial.Options{Socket: d.Socket})
	Check(t, err)
	return conn
}

// Stats returns the counters of the first device.
func (d Daemon) Stats(t testing.TB) report.Stats {
	t.Helper()
	conn := d.Dial(t)
	defer conn.Close()
	return Must(report.AllStats(conn))(t)[0]
}

// QPs lists the queue pairs.
func (d Daemon) QPs(t testing.TB) []report.QP {
	t.Helper()
	conn := d.Dial(t)
	defer conn.Close()
	return Must(report.QPs(conn))(t)
}

// AwaitCounter waits until a counter has reached a value, and requires that it has not passed it.
func (d Daemon) AwaitCounter(t testing.TB, name string, want uint64) {
	t.Helper()
	testhost.Eventually(t, fmt.Sprint(name, " to reach ", want), func() bool {
		got, ok := d.Stats(t).Counters[name]
		if !ok || got > want {
			t.Fatalf("%s is %d (listed: %v), want %d", name, got, ok, want)
		}
		return got == want
	})
}
