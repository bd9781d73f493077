package bpf

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/test/testhost"
)

func frameFrom(source string) []byte {
	ip := netip.MustParseAddr(source)
	if ip.Is4() {
		return patched(frame(local4), 26, ip.AsSlice()...)
	}
	return patched(frame(local6), 22, ip.AsSlice()...)
}

func TestOnlyAllowedSourcesAreTaken(t *testing.T) {
	testhost.NeedRoot(t)
	for _, c := range []struct{ networks, allowed, denied string }{
		{"192.0.2.128/25 2001:db8:1::/48", "192.0.2.128 192.0.2.255 2001:db8:1:ffff::1", "192.0.2.127 2001:db8:2::1 ::ffff:192.0.2.128 c000:280::"},
		{"192.0.2.9/32 2001:db8::9/128", "192.0.2.9 2001:db8::9", "192.0.2.8 2001:db8::8"},
		{"192.0.2.9/24 192.0.2.0/24", "192.0.2.1", "198.51.100.9"},
		{"::ffff:192.0.2.0/120", "192.0.2.1", "198.51.100.1"},
		{"0.0.0.0/0", "198.51.100.1", "2001:db8::9"},
		{"::/0", "2001:db8::9", "192.0.2.9"},
	} {
		var networks []netip.Prefix
		for text := range strings.FieldsSeq(c.networks) {
			networks = append(networks, netip.MustParsePrefix(text))
		}
		p, err := Load(1, networks...)
		check(t, err)
		check(t, errors.Join(p.AddAddress(local4), p.AddAddress(local6)))
		var want Counters
		send := func(f []byte, wantVerdict uint32, counter *uint64) {
			*counter++
			v := verdict(t, p, f)
			if got, err := p.Counters(); v != wantVerdict || got != want || err != nil {
				t.Fatalf("allowing %s, frame %x: verdict %d and %+v, %v; want %d and %+v", c.networks, f, v, got, err, wantVerdict, want)
			}
		}
		for source := range strings.FieldsSeq(c.allowed) {
			send(frameFrom(source), taken, &want.Failed) // For want of a socket.
		}
		for source := range strings.FieldsSeq(c.denied) {
			f := frameFrom(source)
			send(f, taken, &want.Denied)
			send(tagged(slices.Clone(f)), taken, &want.Denied)
			send(patched(f, len(f)-17, 0xb8), passed, &want.Passed) // Another port.
		}
		check(t, p.Close())
	}
}

func TestBadNetworksAreRefused(t *testing.T) {
	for _, networks := range [][]netip.Prefix{{{}}, slices.Repeat([]netip.Prefix{netip.PrefixFrom(local4, 24)}, MaxNetworks+1)} {
		if _, err := Load(1, networks...); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%d networks: %v", len(networks), err)
		}
	}
}
