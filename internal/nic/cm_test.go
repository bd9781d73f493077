package nic

import (
	"context"
	"net/netip"
	"sync/atomic"
	"syscall"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/fabric"
	"github.com/rxed/rxed/internal/nic/runner"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport"
)

// A deafLink has neighbours that never answer, and waits for them until giveUp is closed.
type deafLink struct {
	*fabric.Link
	giveUp chan struct{}
	asked  atomic.Int64
}

func (l *deafLink) Resolve(ctx context.Context, _ link.Address, _ netip.Addr) (link.NextHop, error) {
	l.asked.Add(1)
	select {
	case <-l.giveUp:
	case <-ctx.Done():
	}
	return nil, syscall.EHOSTUNREACH
}

func TestRepliesToMadeUpAddressesAreBounded(t *testing.T) {
	const strangers, flood = 4 * maxReplyRoutes, 8 * maxDepartures
	links, err := fabric.NewSwitch(1)
	if err != nil {
		t.Fatal(err)
	}
	l := &deafLink{Link: links[0], giveUp: make(chan struct{})}
	d, err := NewDevice(Config{Link: l, Workers: 1, Log: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()

	m, request := d.cm, cm.MAD{1, 7, 2, 3, 17: 0x10} // A REQ that no listener is there for.
	m.mu.Lock()
	for i := range flood {
		from := netip.AddrFrom4([4]byte{198, 18, byte(i % strangers >> 8), byte(i)})
		m.protocol.Handle(runner.Now(), cm.Path{Local: l.State().Addresses[1].IP, Remote: from}, &request)
	}
	unresolved := m.routes.unresolved
	m.unlock()
	if unresolved != maxDepartures {
		t.Errorf("%d replies wait for their routes, want %d", unresolved, maxDepartures)
	}

	close(l.giveUp)
	testhost.Eventually(t, "the routes are dropped", func() bool { return m.size() == 0 })
	if asked, lost := l.asked.Load(), d.Stats().Counters["drop_cm_unsent"]; asked != maxReplyRoutes || lost != flood {
		t.Errorf("%d routes were looked for and %d replies dropped, want %d and %d", asked, lost, maxReplyRoutes, flood)
	}
	testhost.Eventually(t, "the timer stops", func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.due == transport.Never
	})
}
