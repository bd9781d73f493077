package nic

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
)

func gidIndex(s *link.State, gid netip.Addr) (uint8, error) {
	i := slices.IndexFunc(s.Addresses, func(a link.Address) bool { return a.IP == gid })
	if i < 0 || !gid.IsValid() {
		return 0, abi.Refuse(unix.EADDRNOTAVAIL, "%v is not an address of the device; pick one that rxe devices lists", gid)
	}
	return uint8(i), nil
}

// gidFor returns the GID that stands for an address. Every loopback address is the device itself,
// whether or not its table has it, unless its link reaches other devices there.
func gidFor(s *link.State, ip netip.Addr) netip.Addr {
	if _, err := gidIndex(s, ip); err != nil && ip.IsLoopback() && !s.ReachesLoopback() {
		return sourceFor(s, ip)
	}
	return ip
}

// sourceFor returns the GID that shares the longest prefix with dest, or the zero address if none
// is of its IP version. One of another scope than dest is a last resort.
func sourceFor(s *link.State, dest netip.Addr) (best netip.Addr) {
	bestScore := -1
	for _, a := range s.Addresses {
		if !a.IP.IsValid() || a.IP.Is4() != dest.Is4() {
			continue
		}
		score := 0
		if a.IP.IsLinkLocalUnicast() == dest.IsLinkLocalUnicast() {
			for score = 1; netip.PrefixFrom(a.IP, score).Contains(dest); {
				score++
			}
		}
		if score > bestScore {
			best, bestScore = a.IP, score
		}
	}
	return best
}
