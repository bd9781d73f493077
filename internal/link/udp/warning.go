package udp

import (
	"net/netip"
	"time"

	"go.uber.org/zap"
)

// A cause is something that a port has met, and that whoever runs the host can mend.
type cause uint8

const (
	trainsRefused cause = iota
	trainsVanish
	firewalled
	tooBig
	rewritten
	numCauses
)

var advice = [numCauses]string{
	trainsRefused: "the kernel or the NIC refuses trains, so packets go singly, which is slower; " +
		"turn on checksum offload (ethtool -K NAME tx on)",
	trainsVanish: "trains vanish on a path that passes single packets, so packets go singly, which is slower; " +
		"if the NIC renumbers them, let the kernel cut them up (ethtool -K NAME tx-udp-segmentation off)",
	firewalled: "this host's firewall drops what is sent to UDP port 4791; allow that port (nft list ruleset)",
	tooBig:     "packets are larger than the route's MTU (ip route get PEER); give the QP a smaller path MTU",
	rewritten: "no packet from a peer has the right ICRC, which covers addresses and ports; " +
		"look for NAT on the path, and route or tunnel around it",
}

// warningInterval is how often a cause is logged while it lasts.
const warningInterval = 10 * time.Minute

// A warning goes from a port, which must not wait, to the goroutine that logs.
type warning struct {
	cause cause
	peer  netip.Addr
}

func (l *Link) warn(c cause, peer netip.Addr) {
	select {
	case l.warnings <- warning{c, peer}:
	default:
	}
}

func (w warning) log(log *zap.Logger, last *time.Time) {
	if time.Since(*last) >= warningInterval {
		*last = time.Now()
		log.Warn(advice[w.cause], zap.Stringer("peer", w.peer))
	}
}
