package copies

import (
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestMain(m *testing.M) { testhost.Main(m) }

// A way is how registered memory is reached.
type way struct {
	rig.Daemon
	large  string // As rxe qps shows it.
	client bool   // The library copies small messages.
}

func onEveryWay(t *testing.T, test func(*testing.T, way)) {
	t.Helper()
	for _, large := range []string{"process_vm", "proc_mem"} {
		for name, setting := range map[string]string{"library": "1", "daemon": "Off"} {
			t.Run(large+", small by the "+name, func(t *testing.T) {
				t.Setenv("RXED_CLIENT_COPY", setting)
				test(t, way{start(t, large), large, setting == "1"})
			})
		}
	}
}

func start(t *testing.T, large string) rig.Daemon {
	t.Helper()
	if large == "process_vm" {
		return rig.Loopback(t, 2)
	}
	testhost.NeedRoot(t) // The daemon gives up its capabilities, and then has fewer than this process.
	d := rig.Daemon{Socket: rig.SocketPath(t)}
	testhost.Local.Start(t, testhost.Build(t, "cmd/rxed"), "--loopback", "--workers", "2", "--socket", d.Socket).WaitFor(t, `\bready\b`)
	return d
}

func (w way) pair(t *testing.T) (a, b *rig.End) {
	t.Helper()
	return rig.Connected(t, w.Open(t), w.Open(t), rig.Options{Registered: true, Size: 1 << 20, MTU: 1024})
}

func (w way) counter(t *testing.T, name string) uint64 { return w.Stats(t).Counters[name] }

func send(e *rig.End, offset, length int) verbs.SendWR {
	return verbs.SendWR{Op: verbs.OpSend, SGEs: e.Range(offset, length)}
}

// remote returns a WRITE or a READ between the same offset of two ends.
func remote(op verbs.Op, from, to *rig.End, offset, length int) verbs.SendWR {
	return verbs.SendWR{Op: op, SGEs: from.Range(offset, length), Remote: to.MR.Remote().Add(offset)}
}
