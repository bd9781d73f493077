package demo

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bench"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/verbs"
)

const (
	mtu       = 1500
	startTime = time.Minute
)

var errNoNamespaces = errors.New("no network namespaces")

// namespaces is two hosts on a veth pair, each with a daemon.
type namespaces struct {
	lab            netlab.Lab
	dir            string // Holds the control sockets.
	rxeperf        string
	server, client host
}

type host struct {
	*netlab.Host
	cpus   []int // Of its daemon and its client, or none if they may run anywhere.
	socket string
	daemon *program
}

func startNamespaces(ctx context.Context, kind link.Kind) (*namespaces, error) {
	n := &namespaces{}
	if err := n.start(ctx, kind); err != nil {
		_ = n.close() // The first error is the one to report.
		return nil, err
	}
	return n, nil
}

func (n *namespaces) start(ctx context.Context, kind link.Kind) (err error) {
	if n.server.Host, n.client.Host, err = n.lab.Pair(netlab.Wire{MTU: mtu}); err != nil {
		return fmt.Errorf("%w: %w", errNoNamespaces, err)
	}
	rxed, err := find("rxed")
	if err != nil {
		return err
	}
	if n.rxeperf, err = find("rxeperf"); err != nil {
		return err
	}
	if n.dir, err = os.MkdirTemp("", "rxe-demo"); err != nil {
		return err
	}
	cpus := allowedCPUs()
	for i, h := range []*host{&n.server, &n.client} {
		if len(cpus) >= 2 {
			h.cpus = cpus[i : i+1]
		}
		h.socket = filepath.Join(n.dir, strconv.Itoa(i))
		if h.daemon, err = h.start(rxed, "--iface", netlab.Iface, "--link", string(kind), "--log-level", "error"); err != nil {
			return err
		}
	}
	if err := n.server.awaitDaemon(ctx); err != nil {
		return err
	}
	return n.client.awaitDaemon(ctx)
}

func allowedCPUs() (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // If it fails, the set is empty and nothing is pinned.
	for id := 0; len(cpus) < set.Count(); id++ {
		if set.IsSet(id) {
			cpus = append(cpus, id)
		}
	}
	return cpus
}

func (n *namespaces) placement() string {
	if n.server.cpus == nil {
		return ""
	}
	return " and one core"
}

func (h *host) awaitDaemon(ctx context.Context) error {
	for start := time.Now(); ; {
		_, err := verbs.Devices(verbs.WithSocket(h.socket))
		if err == nil || time.Since(start) > startTime {
			return err
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-h.daemon.Done():
			return cmp.Or(h.daemon.failure(), err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (n *namespaces) run(ctx context.Context, t trial) (result bench.Result, err error) {
	args := []string{string(t.test), "--json", "-s", strconv.Itoa(t.size)}
	if t.verify {
		args = append(args, "--verify", "-n", strconv.Itoa(verifiedMessages))
	} else {
		args = append(args, "-D", fmt.Sprint(measureTime.Seconds()))
	}
	server, err := n.server.start(n.rxeperf, args...)
	if err != nil {
		return result, err
	}
	defer server.stop()
	client, err := n.client.start(n.rxeperf, append(args, n.server.IPv4.String())...)
	if err != nil {
		return result, err
	}
	defer client.stop()
	if err := awaitSuccess(ctx, server, client); err != nil {
		return result, err
	}
	err = json.Unmarshal(client.stdout.Bytes(), &result)
	return result, err
}

func (n *namespaces) close() (err error) {
	for _, daemon := range []*program{n.server.daemon, n.client.daemon} {
		if daemon != nil {
			daemon.stop()
			err = cmp.Or(err, daemon.failure())
		}
	}
	n.lab.Close()
	return cmp.Or(err, os.RemoveAll(n.dir))
}
