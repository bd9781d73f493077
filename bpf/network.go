package bpf

import (
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A network is struct network of steer.c.
type network struct {
	PrefixBits uint32
	Version    uint32
	Address    [16]byte
}

const (
	versionBits = 32
	mappedBits  = 96 // What precedes the IPv4 address in an IPv4-mapped one.
)

// toNetworks returns the contents of the map of allowed sources.
func toNetworks(prefixes []netip.Prefix) ([]ebpf.MapKV, error) {
	if len(prefixes) > MaxNetworks {
		return nil, fmt.Errorf("%w: %d source networks; merge them into at most %d", unix.EINVAL, len(prefixes), MaxNetworks)
	}
	entries := make([]ebpf.MapKV, len(prefixes))
	for i, p := range prefixes {
		if p = p.Masked(); !p.IsValid() {
			return nil, fmt.Errorf("%w: source network %d is not valid; give an address and a prefix length", unix.EINVAL, i+1)
		}
		if p.Addr().Is4In6() { // As a GID is written.
			p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
		}
		key := network{PrefixBits: uint32(versionBits + p.Bits()), Version: 6}
		if p.Addr().Is4() {
			key.Version = 4
		}
		copy(key.Address[:], p.Addr().AsSlice())
		entries[i] = ebpf.MapKV{Key: key, Value: uint8(1)}
	}
	return entries, nil
}
