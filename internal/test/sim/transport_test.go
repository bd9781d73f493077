package sim_test

import (
	"maps"
	"testing"

	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport/ib"
)

// ownInbox returns the inbox of a QP that has a receive queue to itself.
func (s *scenario) ownInbox(e *sim.Endpoint) []*inbox {
	return []*inbox{s.newInbox(&e.Receives, e.Memory)}
}

func rcPair(s *scenario) {
	a, b := s.addHost().NewEndpoint(rc), s.addHost().NewEndpoint(rc)
	s.connect(a, b, s.ownInbox(a), s.ownInbox(b))
}

func clientsOfOneSRQ(s *scenario) {
	server := s.addHost()
	srq := server.NewSRQ()
	shared := []*inbox{s.newInbox(srq, &server.Memory)}
	for range 2 + s.Rand.IntN(3) {
		s.connect(s.addHost().NewEndpoint(rc), server.NewEndpoint(sim.Spec{Type: ib.RC, SRQ: srq}), nil, shared)
	}
}

func initiatorsOfOneXRCDomain(s *scenario) {
	client, server := s.addHost(), s.addHost()
	domain := map[ib.SRQN]*sim.ReceiveQueue{}
	var inboxes []*inbox
	for n := range ib.SRQN(3) {
		domain[n] = server.NewSRQ()
		inboxes = append(inboxes, s.newInbox(domain[n], &server.Memory))
	}
	for range 1 + s.Rand.IntN(3) {
		initiator, target := sim.Spec{Type: ib.XRCInitiator}, sim.Spec{Type: ib.XRCTarget, XRCD: domain}
		s.connect(client.NewEndpoint(initiator), server.NewEndpoint(target), nil, inboxes)
	}
}

// checkScenarios also checks that the scenarios were hard enough to need each kind of recovery.
func checkScenarios(t *testing.T, build func(*scenario)) {
	skipUnderRace(t)
	t.Parallel()
	sums := forSeeds(t, build)
	t.Log(sums)
	for _, name := range []string{
		"duplicate_request", "rcvd_seq_err", "implied_nak_seq_err", "rcvd_rnr_err", "local_ack_timeout_err",
		"kept_out_of_order", "drop_kept_evicted", "sent_probes", "go_back_n_fallbacks",
	} {
		if sums[name] == 0 && *onlySeed == 0 {
			t.Errorf("no scenario caused a %s", name)
		}
	}
}

func TestBulkRCDeliversExactlyOnceInOrder(t *testing.T)  { checkScenarios(t, rcPair) }
func TestBulkSRQDeliversExactlyOnceInOrder(t *testing.T) { checkScenarios(t, clientsOfOneSRQ) }
func TestBulkXRCDeliversExactlyOnceInOrder(t *testing.T) { checkScenarios(t, initiatorsOfOneXRCDomain) }

func TestBulkSeedReplaysExactly(t *testing.T) {
	skipUnderRace(t)
	for seed := uint64(1); seed <= 5; seed++ {
		a, b := newScenario(t, seed), newScenario(t, seed)
		a.runWith(clientsOfOneSRQ)
		b.runWith(clientsOfOneSRQ)
		if a.Now() != b.Now() || a.Hosts[0].Down != b.Hosts[0].Down || !maps.Equal(a.streams[0].to.Counters(), b.streams[0].to.Counters()) {
			t.Errorf("seed %d ran differently the second time", seed)
		}
	}
}
