package sim

import (
	"math/rand/v2"
	"net/netip"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A Network is a switch, its hosts and their clock. Set its fields before adding hosts.
type Network struct {
	Clock
	Rand *rand.Rand
	IPv6 bool
	// Configure, if set, has the last word on the configuration of every QP.
	Configure func(*Host, *transport.Config)
	// Tap, if set, sees each packet as it leaves a QP. The link loses it if Tap returns false.
	Tap func(from *Endpoint, p *wire.Packet) bool

	Hosts []*Host

	lastQPN ib.QPN
	byAddr  map[netip.Addr]*Host
}

// New returns a network without hosts.
func New(seed uint64) *Network {
	return &Network{Rand: rand.New(rand.NewPCG(seed, 0)), lastQPN: 1, byAddr: map[netip.Addr]*Host{}}
}

// happens tosses a coin, and counts the heads.
func (n *Network) happens(chance float64, count *int) bool {
	if chance == 0 || n.Rand.Float64() >= chance {
		return false
	}
	*count++
	return true
}

// must is for errors that only a wrong test can cause.
func must(err error) {
	if err != nil {
		panic("sim: " + err.Error())
	}
}
