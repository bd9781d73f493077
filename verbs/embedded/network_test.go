package embedded_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

func newNetwork(t *testing.T, c embedded.NetworkConfig) *embedded.Network {
	t.Logf("seed %d", c.Seed)
	n := rig.Must(embedded.NewNetwork(c))(t)
	t.Cleanup(func() { rig.Check(t, n.Close()) })
	return n
}

func between(t *testing.T, n *embedded.Network, from, to int) (a, b *rig.End) {
	return rig.Connected(t, rig.Must(n.Open(from))(t), rig.Must(n.Open(to))(t), rig.Options{})
}

var emptyWrite = verbs.SendWR{Op: verbs.OpWrite, Flags: verbs.SendSignaled}

func expectSilence(e *rig.End) {
	e.Tune(verbs.QPAttr{Timeout: 12}, verbs.AttrTimeout)
	e.Fails(emptyWrite, verbs.StatusRetryExceeded)
}

func TestNetworkCarriesEverythingThroughFaults(t *testing.T) {
	n := newNetwork(t, embedded.NetworkConfig{Hosts: 3, MTU: 1500, Seed: 7})
	rig.Check(t, n.SetFaults(embedded.Faults{Loss: 0.02, Duplicate: 0.02, Reorder: 0.02}))
	for from := range 3 {
		a, b := between(t, n, from, (from+1)%3)
		if e := a.Endpoint(); e.MTU != 1024 || e.GID != n.Addr(from) {
			t.Fatalf("host %d is %+v, want a path MTU of 1024 at %v", from, e, n.Addr(from))
		}
		rig.Everything(a, b, 1, 20_000)
	}
}

func TestDelayHoldsPacketsBack(t *testing.T) {
	const delay = 30 * time.Millisecond
	n := newNetwork(t, embedded.NetworkConfig{Hosts: 2})
	a, _ := between(t, n, 0, 1)
	rig.Check(t, n.SetFaults(embedded.Faults{Delay: delay}, 1))
	start := time.Now()
	if a.Do(emptyWrite); time.Since(start) < delay {
		t.Fatalf("a WRITE took only %v", time.Since(start))
	}
}

// survivors returns which of some datagrams pass a host's loss.
func survivors(t *testing.T, seed uint64) (passed []uint32) {
	const count, qkey = 64, 1
	n := newNetwork(t, embedded.NetworkConfig{Hosts: 2, Seed: seed})
	options := rig.Options{QP: verbs.QPConfig{Type: verbs.UD, QKey: qkey}}
	a, b := rig.NewEnd(t, rig.Must(n.Open(0))(t), options), rig.NewEnd(t, rig.Must(n.Open(1))(t), options)
	rig.Check(t, n.SetFaults(embedded.Faults{Loss: 0.5}, 1))
	to := a.Destination(n.Addr(1), b.QP.QPN())
	for i := range uint32(count) {
		b.Recv(0, 0, verbs.GRHSize)
		a.Do(verbs.SendWR{Op: verbs.OpSendImm, Flags: verbs.SendSignaled, Imm: i, To: to})
	}
	for range count / 8 {
		passed = append(passed, b.Done().Imm)
	}
	return passed
}

func TestTheSeedDecidesWhatIsLost(t *testing.T) {
	first, again, other := survivors(t, 1), survivors(t, 1), survivors(t, 2)
	if !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Fatalf("seed 1 passed %v and then %v, and seed 2 passed %v", first, again, other)
	}
}

func TestPartitionCutsOnlyBetweenItsSides(t *testing.T) {
	n := newNetwork(t, embedded.NetworkConfig{Hosts: 4})
	rig.Check(t, n.Partition(0, 1))
	rig.Check(t, n.Partition(2))
	inside, _ := between(t, n, 0, 1)
	inside.Do(emptyWrite)
	for _, pair := range [][2]int{{1, 2}, {3, 2}, {0, 3}} {
		across, _ := between(t, n, pair[0], pair[1])
		expectSilence(across)
	}
	n.Heal()
	healed, _ := between(t, n, 1, 2)
	healed.Do(emptyWrite)
}

func TestAKilledHostIsSilentUntilItRestarts(t *testing.T) {
	n := newNetwork(t, embedded.NetworkConfig{Hosts: 2})
	dev := rig.Must(n.Open(1))(t)
	for range 2 {
		a, b := between(t, n, 0, 1)
		rig.Everything(a, b, 20_000)
		rig.Check(t, n.Kill(1))
		rig.Check(t, n.Kill(1))
		n.Heal()
		expectSilence(a)
		rig.Refused(t, rig.Err(dev.Query()), verbs.ErrDeviceLost)
		rig.Refused(t, rig.Err(n.Open(1)), verbs.ErrNoDaemon, "restart")
		rig.Check(t, n.Restart(1))
	}
}

func TestNetworkRefusesBadInput(t *testing.T) {
	n := newNetwork(t, embedded.NetworkConfig{Hosts: 2})
	for remedy, err := range map[string]error{
		"1 to 254":     rig.Err(embedded.NewNetwork(embedded.NetworkConfig{})),
		"344 to 4200":  rig.Err(embedded.NewNetwork(embedded.NetworkConfig{Hosts: 1, MTU: 9000})),
		"no host 2":    rig.Err(n.Open(2)),
		"no host -1":   n.Kill(-1),
		"no host 3":    n.Restart(3),
		"no host 4":    n.Partition(0, 4),
		"no host 5":    n.SetFaults(embedded.Faults{}, 5),
		"chance of 5":  n.SetFaults(embedded.Faults{Loss: 5}),
		"NaN":          n.SetFaults(embedded.Faults{Reorder: math.NaN()}),
		"delay of -1s": n.SetFaults(embedded.Faults{Delay: -time.Second}),
	} {
		rig.Refused(t, err, verbs.ErrInvalid, remedy)
	}
	rig.Check(t, n.Close())
	rig.Refused(t, n.Restart(0), verbs.ErrClosed)
}
