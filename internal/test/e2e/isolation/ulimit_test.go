package isolation

import (
	"errors"
	"fmt"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

// limited starts a daemon under a limit, and without the race detector, which maps terabytes.
func limited(t *testing.T, limit string) daemon {
	return startProgram(t, testhost.NewHost(t), limit, testhost.BuildPlain(t, "cmd/rxed"), "--loopback")
}

// fill makes objects until the daemon has no room for another.
func fill(c *raw, create maker) {
	c.t.Helper()
	_, _, err := exhaust(c, create)
	rig.Refused(c.t, err, unix.ENOMEM)
}

func cqMaker(depth uint32) maker {
	return func(c *raw) (abi.Handle, error) { return queue(abi.CreateCQ.Do(c.Conn, abi.CQRequest{Depth: depth})) }
}

func TestMemoryLimitsOfTheDaemonGiveENOMEM(t *testing.T) {
	for _, limit := range []string{"--as=4096000000", "--data=300000000"} {
		t.Run(limit, func(t *testing.T) {
			d := limited(t, limit)
			n := newNeighbour(t, d, d)
			before := d.usage(t)
			// The second round finds a heap that has grown, and threads that have been started.
			for range 2 {
				clients := []*raw{d.raw(t, alice), d.raw(t, bob)}
				for _, c := range clients {
					takeAllMemory(c)
				}
				listAtOnce(t, d)
				rig.Everything(n.a, n.b, 20000)
				for _, c := range clients {
					rig.Check(t, c.Close())
				}
				d.awaitUsage(t, before)
			}
			newNeighbour(t, d, d).works()
		})
	}
}

// takeAllMemory fills the daemon's address space with mappings, and then its heap with objects.
func takeAllMemory(c *raw) {
	cq := rig.Must(makeCQ(c))(c.t)
	for range 200 {
		call(c, abi.CreateQP, abi.QPRequest{Type: ib.RC, PD: c.pd, SendCQ: cq, RecvCQ: cq})
	}
	for _, create := range []maker{cqMaker(abi.MaxCQDepth), regionMaker(c.t, 16<<20), regionMaker(c.t, 1<<20)} {
		fill(c, create)
	}
	rig.Refused(c.t, rig.Err(abi.ResizeCQ.Do(c.Conn, abi.ResizeRequest{Handle: cq, Depth: abi.MaxCQDepth})), unix.ENOMEM)
	fill(c, func(c *raw) (abi.Handle, error) {
		return object(abi.CMCreate.Do(c.Conn, abi.CMCreateRequest{Space: abi.CMSpaceTCP}))
	})
}

// listAtOnce asks for many listings. Those that the daemon has no room for may be refused.
func listAtOnce(t *testing.T, d daemon) {
	var listing sync.WaitGroup
	for range 16 {
		conn, err := d.dial(t, 0)
		listing.Go(func() {
			if err == nil {
				_, err = report.QPs(conn)
				_ = conn.Close()
			}
			if err != nil && !errors.Is(err, unix.ENOMEM) {
				t.Error(err)
			}
		})
	}
	listing.Wait()
}

func TestCapturesThatLingerCountAgainstTheDaemonsMemory(t *testing.T) {
	d := limited(t, fmt.Sprint("--data=", 500<<20))
	n, c := newNeighbour(t, d, d), d.raw(t, 0)
	for range 32 {
		capture, fds, err := abi.Capture.Exchange(c.Conn, abi.Empty{})
		if err != nil {
			rig.Refused(t, err, unix.ENOMEM, "heap", "ulimit")
			break
		}
		t.Cleanup(func() { abi.CloseAll(fds...) })
		rig.Everything(n.a, n.b, 60000) // More than the socket holds, and nobody reads it.
		call(c, abi.Destroy, capture)
	}
	rig.Everything(n.a, n.b, 20000)
}
