package cm

import (
	"context"
	"errors"
	"maps"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/link/ethernet"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// serveHere runs a host's daemon in this process, where its goroutines can be counted.
func serveHere(t *testing.T, h testhost.Host) node {
	n := node{Host: h, socket: socketPath(t)}
	h.Do(t, func() {
		link, err := ethernet.Open(ethernet.Config{Interface: netlab.Iface, Workers: 1})
		rig.Check(t, err)
		dev, err := nic.NewDevice(nic.Config{Name: "rxed0", Link: link, Workers: 1, Log: zap.NewNop()})
		rig.Check(t, err)
		server := control.NewServer(zap.NewNop(), dev)
		l, err := net.ListenUnix("unixpacket", &net.UnixAddr{Name: n.socket})
		rig.Check(t, err)
		go server.Serve(l)
		t.Cleanup(func() { rig.Check(t, errors.Join(l.Close(), server.Close())) })
	})
	return n
}

// holdings counts all that a connection could leave behind in the daemons and their clients.
func holdings(t *testing.T, nodes ...node) map[string]int64 {
	descriptors, err := os.ReadDir("/proc/self/fd")
	rig.Check(t, err)
	mappings, err := os.ReadFile("/proc/self/maps")
	rig.Check(t, err)
	held := map[string]int64{
		"goroutines": int64(runtime.NumGoroutine()), "descriptors": int64(len(descriptors)),
		"mappings": int64(strings.Count(string(mappings), "/memfd:")),
	}
	for _, n := range nodes {
		for name, count := range n.stats(t).Objects {
			held[name] += count
		}
	}
	return held
}

// cycle makes and ends one connection, which the client or the server ends.
func cycle(ctx context.Context, client, server program, l *verbs.Listener, address string, clientEnds bool) error {
	use := func(p program, ends bool, connect func(*verbs.QP) (*verbs.Conn, error)) error {
		qp, err := p.pd.CreateQP(verbs.QPConfig{SendCQ: p.cq, SendDepth: 1, RecvDepth: 1})
		if err != nil {
			return err
		}
		conn, err := connect(qp)
		if err != nil {
			return err
		}
		if ends {
			err = conn.Disconnect(ctx)
		}
		select {
		case <-conn.Done():
		case <-ctx.Done():
		}
		return errors.Join(err, ctx.Err(), conn.Close(), qp.Close())
	}
	served := make(chan error, 1)
	go func() {
		request, err := l.Next(ctx)
		if err == nil {
			err = use(server, !clientEnds, func(qp *verbs.QP) (*verbs.Conn, error) { return request.Accept(ctx, qp, verbs.ConnConfig{}) })
		}
		served <- err
	}()
	return errors.Join(use(client, clientEnds, func(qp *verbs.QP) (*verbs.Conn, error) { return qp.Dial(ctx, address, verbs.ConnConfig{}) }), <-served)
}

func TestDisconnectingFreesAllThatConnectingAllocates(t *testing.T) {
	const lanes = 8
	cycles := 10000
	if testhost.Race() { // All would take minutes. The run of the allocation tests has them.
		cycles = 400
	}
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	a, b := serveHere(t, hostA), serveHere(t, hostB)
	var runs []func() error
	for range lanes {
		client, server := a.open(t), b.open(t)
		l := server.listen(t, verbs.RC, 0)
		runs = append(runs, func() (err error) {
			for i := 0; i < cycles/lanes && err == nil; i++ {
				ctx, cancel := context.WithTimeout(t.Context(), testhost.Patience)
				err = cycle(ctx, client, server, l, at(b.IPv4, l.Addr().Port()), i%2 == 0)
				cancel()
			}
			return err
		})
	}
	before := holdings(t, a, b)
	equal(t, before["cm_records"], lanes)

	results := make(chan error, lanes)
	for _, run := range runs {
		go func() { results <- run() }()
	}
	for range lanes {
		rig.Check(t, <-results)
	}
	equal(t, b.stats(t).Counters["cm_established"], uint64(cycles))

	var grown map[string]int64
	defer func() { t.Logf("at first: %v; above that at last: %v", before, grown) }()
	testhost.Eventually(t, "all is freed", func() bool {
		grown = holdings(t, a, b)
		maps.DeleteFunc(grown, func(name string, count int64) bool { return count <= before[name] })
		return len(grown) == 0
	})
}
