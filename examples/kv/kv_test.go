package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

func want(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

// cluster returns a network of three hosts, with a server on host 0.
func cluster(t *testing.T) *embedded.Network {
	const seed = 1
	t.Logf("seed %d", seed)
	network, err := embedded.NewNetwork(embedded.NetworkConfig{Hosts: 3, MTU: 1500, Seed: seed})
	want(t, err, nil)
	t.Cleanup(func() { want(t, network.Close(), nil) })
	dev, err := network.Open(0)
	want(t, err, nil)
	s, err := listen(dev, ":7471")
	want(t, err, nil)
	served := make(chan error)
	go func() { served <- s.serve(t.Context()) }()
	t.Cleanup(func() { want(t, <-served, context.Canceled) })
	return network
}

func connect(t *testing.T, network *embedded.Network, host int) *client {
	dev, err := network.Open(host)
	want(t, err, nil)
	c, err := dial(t.Context(), dev, network.Addr(0).String()+":7471")
	want(t, err, nil)
	return c
}

func TestReadersSeeWholeValuesInOrderOnABadNetwork(t *testing.T) {
	const versions = 200
	network := cluster(t)
	writer, reader := connect(t, network, 1), connect(t, network, 2)
	want(t, network.SetFaults(embedded.Faults{Loss: 0.03, Duplicate: 0.03, Reorder: 0.03, Delay: 100 * time.Microsecond}), nil)
	valueOf := func(version int) string { return strings.Repeat(fmt.Sprintf("%04d", version), 60) }
	want(t, writer.put(t.Context(), "key", valueOf(0)), nil)

	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	writing.Go(func() {
		for version := 1; version <= versions; version++ {
			if err := writer.put(ctx, "key", valueOf(version)); err != nil {
				t.Error(err)
				cancel()
				return
			}
		}
	})
	for last := 0; last < versions; {
		value, err := reader.get(ctx, "key")
		want(t, err, nil)
		version, _ := strconv.Atoi(value[:4])
		if version < last || value != valueOf(version) {
			t.Fatalf("read %q after version %d", value, last)
		}
		last = version
	}
	writing.Wait()
	cancel()
}

func TestAPartitionFailsOnlyTheClientBehindIt(t *testing.T) {
	network := cluster(t)
	near, far := connect(t, network, 1), connect(t, network, 2)
	want(t, network.Partition(2), nil)
	want(t, near.put(t.Context(), "key", "value"), nil)
	_, err := far.get(t.Context(), "key")
	want(t, err, verbs.StatusRetryExceeded)

	network.Heal()
	if value, err := connect(t, network, 2).get(t.Context(), "key"); value != "value" {
		t.Fatalf("read %q, %v after the partition", value, err)
	}
}

func TestLimits(t *testing.T) {
	c := connect(t, cluster(t), 1)
	_, err := c.get(t.Context(), "")
	want(t, err, errNotFound)
	want(t, c.put(t.Context(), "key", strings.Repeat("x", slotSize)), errSize)
	var alike []string
	for i := 0; len(alike) <= bucketSize/slotSize; i++ {
		if key := strconv.Itoa(i); bucketOffset(key) == 0 {
			alike = append(alike, key)
		}
	}
	for _, key := range alike[1:] {
		want(t, c.put(t.Context(), key, "first"), nil)
	}
	want(t, c.put(t.Context(), alike[0], "too many"), errFull)
	want(t, c.put(t.Context(), alike[1], "second"), nil)
}

func TestHalfAPutIsNoticed(t *testing.T) {
	before, _ := encode("key", "old")
	after, _ := encode("key", "new")
	copy(before[slotHeader:], after[slotHeader:])
	_, _, err := find(before[:], "key")
	want(t, err, errTorn)
}
