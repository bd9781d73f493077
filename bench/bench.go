// Package bench measures bandwidth and latency between two devices, through package verbs alone.
// It is what rxeperf runs.
//
// The two ends of a run share a stream, such as a TCP connection. One calls [Server] and
// the other [Client], with the same [Config]. Both get the same results, and if either fails, both
// return an error that says why.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/rxed/rxed/verbs"
)

// Output takes what a run has to tell. Its functions are called on the goroutine of the run, and
// may be nil.
type Output struct {
	// Result is called once for each size.
	Result func(Result)
	// Progress is called every two seconds of a measurement, at an end that posts requests.
	Progress func(size int, messages uint64, elapsed time.Duration)
}

// Server runs the end that answers, and closes conn.
func Server(ctx context.Context, dev *verbs.Device, conn net.Conn, c Config, out Output) error {
	return (&end{Config: c, dev: dev, out: out, role: server}).run(ctx, conn)
}

// Client runs the end that starts each exchange, and closes conn.
func Client(ctx context.Context, dev *verbs.Device, conn net.Conn, c Config, out Output) error {
	return (&end{Config: c, dev: dev, out: out, role: client}).run(ctx, conn)
}

type role uint8

const (
	client role = iota
	server
)

func (r role) other() role    { return 1 - r }
func (r role) String() string { return [...]string{"client", "server"}[r] }

// An end is one side of a run.
type end struct {
	Config
	role role
	dev  *verbs.Device
	out  Output

	peer          *peer
	info          verbs.DeviceInfo
	local, remote hello
	connected     func(*stage) // If set, it sees each stage before its first message. Tests harm it.
}

// A hello is the first thing that an end tells the other.
type hello struct {
	Terms map[string]string
	GID   netip.Addr
	MTU   verbs.MTU
	Reads int
}

func (e *end) run(ctx context.Context, conn net.Conn) (err error) {
	ctx, e.peer = newPeer(ctx, conn, e.role.other())
	defer func() { e.peer.close(err) }()
	if err := e.greet(ctx, conn); err != nil {
		return err
	}
	sizes, err := e.sizes(e.pathMTU())
	if err != nil {
		return err
	}
	for _, size := range sizes {
		result, err := e.measure(ctx, size)
		if err != nil {
			return err
		}
		if e.out.Result != nil {
			e.out.Result(result)
		}
	}
	return nil
}

// greet checks the settings against the device and against the other end's.
func (e *end) greet(ctx context.Context, stream net.Conn) (err error) {
	if e.info, err = e.dev.Query(); err != nil {
		return err
	}
	gid, err := e.chooseGID(stream.LocalAddr())
	if err := cmp.Or(e.Check(), e.checkLimits(&e.info), err); err != nil {
		return err
	}
	e.local = hello{e.terms(), gid, cmp.Or(verbs.MTU(e.MTU), fitRoute(e.info.MTU, gid, stream)), cmp.Or(e.Reads, e.info.MaxReads)}
	theirs, err := e.peer.exchange(ctx, message{Hello: e.local})
	if err != nil {
		return err
	}
	e.remote = theirs.Hello
	// Backwards, so that a different test is named before the defaults that follow from it.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(e.local.Terms))) {
		if here, there := e.local.Terms[name], e.remote.Terms[name]; here != there {
			return fmt.Errorf("%s is %s at the %v and %s at the %v; give both the same", name, here, e.role, there, e.role.other())
		}
	}
	return nil
}

func (e *end) chooseGID(stream net.Addr) (netip.Addr, error) {
	gids := e.info.GIDs
	index := e.GIDIndex
	if index == -1 {
		if tcp, ok := stream.(*net.TCPAddr); ok {
			index = slices.Index(gids, tcp.AddrPort().Addr().Unmap().WithZone(""))
		}
		if index < 0 {
			index = max(0, slices.IndexFunc(gids, netip.Addr.Is4))
		}
	}
	if index < 0 || index >= len(gids) || !gids[index].IsValid() {
		return netip.Addr{}, fmt.Errorf("%s has no GID %d; give -x an index that rxe devices lists", e.info.Name, index)
	}
	return gids[index], nil
}

func (e *end) pathMTU() verbs.MTU { return min(e.local.MTU, e.remote.MTU) }

// posts reports whether the end of a role posts send requests.
func (e *end) posts(r role) bool { return r == client || e.Bidirectional || e.pingPong() }

// measure runs one size. It has QPs and memory of its own, so nothing is left over from the last.
func (e *end) measure(ctx context.Context, size int) (Result, error) {
	s := newStage(ctx, e, size)
	defer s.close()
	result, err := s.run()
	if err != nil {
		e.peer.abort(err) // Before the QPs go, or the other end would blame the network.
	}
	return result, err
}
