package bpf

import (
	"fmt"
	"net/netip"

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
func toNetworks(prefixes []netip.Prefix) (map[network]bool, error) {
	if len(prefixes) > MaxNetworks {
		return nil, fmt.Errorf("%w: %d source networks; merge them into at most %d", unix.EINVAL, len(prefixes), MaxNetworks)
	}
	entries := make(map[network]bool, len(prefixes))
	for i, p := range prefixes {
		p = p.Masked()
		if !p.IsValid() {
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
		entries[key] = true
	}
	return entries, nil
}

// SetAllowed replaces the networks that the program takes packets from. With none it takes all. A source
// that is allowed both before and after loses no packet.
func (p *Program) SetAllowed(networks ...netip.Prefix) error {
	next, err := toNetworks(networks)
	if err == nil {
		err = p.replaceAllowed(next)
	}
	if err != nil {
		return fmt.Errorf("set the allowed sources: %w", err)
	}
	return nil
}

func (p *Program) replaceAllowed(next map[network]bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	allowed := *p.allowed
	for key := range next {
		if err := p.objects.Allowed.Put(key, uint8(1)); err != nil {
			return err
		}
		allowed[key] = true
	}
	if err := p.objects.CheckSource.Set(uint32(min(len(next), 1))); err != nil {
		return err
	}
	for key := range allowed {
		if next[key] {
			continue
		}
		if err := p.objects.Allowed.Delete(key); err != nil {
			return err
		}
		delete(allowed, key)
	}
	return nil
}
