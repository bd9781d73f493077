package netif

import (
	"net/netip"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/rxed/rxed/internal/link"
)

func address(s string) link.Address { return link.Address{IP: netip.MustParseAddr(s)} }

func isLinkLocal(a link.Address) bool { return a.IP.Is6() && a.IP.IsLinkLocalUnicast() }

func TestFirstSlotsAreKeptForTheirKinds(t *testing.T) {
	global, v4, local, fallback := address("2001:db8::1"), address("192.0.2.1"), address("fe80::1"), address("fe80::f")
	table, _ := NextTable(nil, []link.Address{global}, isLinkLocal, fallback)
	if want := []link.Address{fallback, {}, global}; !slices.Equal(table, want) {
		t.Errorf("got %v, want %v", table, want)
	}
	table, _ = NextTable(table, []link.Address{global, v4, local}, isLinkLocal, fallback)
	if want := []link.Address{local, v4, global}; !slices.Equal(table, want) {
		t.Errorf("got %v, want %v", table, want)
	}
}

func TestAddressesKeepTheirSlots(t *testing.T) {
	anAddress := rapid.Custom(func(t *rapid.T) link.Address {
		a := address(rapid.SampledFrom([]string{"192.0.2.1", "fe80::1", "2001:db8::1"}).Draw(t, "ip"))
		a.VLAN = rapid.Uint16Range(0, 60).Draw(t, "vlan")
		return a
	})
	rapid.Check(t, func(t *rapid.T) {
		var old []link.Address
		for range 4 {
			size := rapid.IntRange(0, 80).Draw(t, "size")
			addresses := rapid.SliceOfNDistinct(anAddress, size, size, rapid.ID).Draw(t, "addresses")
			table, omitted := NextTable(old, addresses, isLinkLocal, address("fe80::f"))
			for _, a := range addresses {
				was, is := slices.Index(old, a), slices.Index(table, a)
				if was >= 0 && is != was {
					t.Fatalf("%v moved from slot %d to %d", a, was, is)
				}
				if is < 0 {
					omitted--
					if len(table) != link.MaxAddresses || slices.Contains(table[2:], link.Address{}) {
						t.Fatalf("%v is missing though there is room", a)
					}
				}
			}
			if omitted != 0 || !isLinkLocal(table[0]) || table[1].IP.Is6() {
				t.Fatalf("the count of omitted addresses is off by %d, or the table starts wrongly: %v", omitted, table[:2])
			}
			old = table
		}
	})
}

func TestGroupsMapToTheirMAC(t *testing.T) {
	for group, want := range map[string]link.MAC{
		"239.129.2.3":        {0x01, 0x00, 0x5e, 1, 2, 3},
		"::ffff:239.129.2.3": {0x01, 0x00, 0x5e, 1, 2, 3},
		"ff0e::9:8102:304":   {0x33, 0x33, 0x81, 2, 3, 4},
	} {
		if got := GroupHop(netip.MustParseAddr(group)).MAC(); got != want {
			t.Errorf("%s: got %x, want %x", group, got, want)
		}
	}
}
