package bpf

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

// Verdicts of an XDP program. With no socket, a packet that would be steered is dropped.
const (
	taken  = 1
	passed = 2
)

var (
	local4 = netip.MustParseAddr("192.0.2.1")
	local6 = netip.MustParseAddr("2001:db8::1")
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T) *Program {
	t.Helper()
	testhost.NeedRoot(t)
	p, err := Load(2)
	check(t, err)
	t.Cleanup(func() { _ = p.Close() })
	return p
}

// frame returns a UDP packet for port 4791 that holds just a BTH.
func frame(dst netip.Addr) []byte {
	udp := append([]byte{0xc0, 0, 0x12, 0xb7, 0, 20, 0, 0}, make([]byte, 12)...)
	if dst.Is4() {
		return slices.Concat(make([]byte, 12), []byte{8, 0, 0x45, 0, 0, 40, 0, 0, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 9}, dst.AsSlice(), udp)
	}
	return slices.Concat(make([]byte, 12), []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, 20, 17, 64}, make([]byte, 16), dst.AsSlice(), udp)
}

func patched(f []byte, at int, b ...byte) []byte {
	copy(f[at:], b)
	return f
}

func tagged(f []byte) []byte { return slices.Insert(f, 12, 0x81, 0, 0, 7) }

func verdict(t *testing.T, p *Program, f []byte) uint32 {
	t.Helper()
	v, err := p.objects.RxedSteer.Run(&ebpf.RunOptions{Data: f})
	check(t, err)
	return v
}

func TestOnlyRoCEForOurAddressesIsTaken(t *testing.T) {
	p := load(t)
	check(t, p.AddAddress(local4))
	check(t, p.AddAddress(local6))
	var want Counters
	for _, c := range []struct {
		name  string
		frame []byte
		want  uint32
	}{
		{"IPv4", frame(local4), taken},
		{"IPv6", frame(local6), taken},
		{"IPv4 on a VLAN", tagged(frame(local4)), taken},
		{"IPv6 on a VLAN", tagged(frame(local6)), taken},
		{"IPv4 options", patched(slices.Insert(frame(local4), 34, 1, 1, 1, 1), 14, 0x46), passed},
		{"no BTH", frame(local4)[:42], taken},
		{"two VLAN tags", tagged(tagged(frame(local4))), passed},
		{"another IPv4 host", frame(local4.Next()), passed},
		{"another IPv6 host", frame(local6.Next()), passed},
		{"another port", patched(frame(local4), 37, 0xb8), passed},
		{"TCP over IPv4", patched(frame(local4), 23, 6), passed},
		{"TCP over IPv6", patched(frame(local6), 20, 6), passed},
		{"first IPv4 fragment", patched(frame(local4), 20, 0x20, 0), passed},
		{"last IPv4 fragment", patched(frame(local4), 20, 0, 1), passed},
		{"IPv6 fragment", patched(frame(local6), 20, 44), passed},
		{"IPv4 header too short", patched(frame(local4), 14, 0x44), passed},
		{"half a UDP header", frame(local4)[:40], passed},
		{"half an IPv4 header", frame(local4)[:24], passed},
		{"half an IPv6 header", frame(local6)[:34], passed},
		{"half a VLAN tag", tagged(frame(local4))[:16], passed},
		{"ARP", patched(frame(local4), 12, 8, 6), passed},
	} {
		if got := verdict(t, p, c.frame); got != c.want {
			t.Errorf("%s: verdict %d, want %d", c.name, got, c.want)
		}
		if c.want == taken {
			want.Failed++
		} else {
			want.Passed++
		}
	}
	if got, err := p.Counters(); got != want || err != nil {
		t.Errorf("counters are %+v, %v; want %+v", got, err, want)
	}
}

func TestRemovedAddressIsPassed(t *testing.T) {
	p := load(t)
	check(t, p.AddAddress(local4))
	check(t, p.RemoveAddress(local4))
	check(t, p.RemoveAddress(local4))
	if got := verdict(t, p, frame(local4)); got != passed {
		t.Errorf("verdict %d, want %d", got, passed)
	}
	if got := verdict(t, p, frame(netip.IPv4Unspecified())); got != passed {
		t.Errorf("for 0.0.0.0: verdict %d, want %d", got, passed)
	}
}

func TestEveryIPv4AddressIsTaken(t *testing.T) {
	p, second := load(t), local4.Next()
	check(t, errors.Join(p.AddAddress(local4), p.AddAddress(second)))
	for _, ip := range []netip.Addr{local4, second} {
		if verdict(t, p, frame(ip)) == passed {
			t.Errorf("a packet for %v went to the kernel", ip)
		}
		check(t, p.RemoveAddress(ip))
	}
}

func TestAnotherProgramIsNeverDisplaced(t *testing.T) {
	modes := map[string]func(*Program, int) error{"native": (*Program).AttachNative, "generic": (*Program).AttachGeneric}
	host, _ := testhost.Pair(t, netlab.Wire{})
	iface, err := host.Netlink.LinkByName(netlab.Iface)
	check(t, err)
	for held, attachFirst := range modes {
		first := load(t)
		host.Do(t, func() {
			check(t, attachFirst(first, iface.Attrs().Index)) // So closing detached the one before.
			for wanted, attach := range modes {
				err := attach(load(t), iface.Attrs().Index)
				if !errors.Is(err, unix.EBUSY) || !strings.Contains(err.Error(), "another XDP program") {
					t.Errorf("%s over %s: %v", wanted, held, err)
				}
			}
		})
		check(t, first.Close())
	}
}

func TestLimitsAreEnforced(t *testing.T) {
	for _, workers := range []int{-1, 0, MaxWorkers + 1} {
		if _, err := Load(workers); !errors.Is(err, unix.EINVAL) {
			t.Errorf("%d workers: %v", workers, err)
		}
	}
	p := load(t)
	for _, at := range [][2]int{{-1, 0}, {MaxQueues, 0}, {0, 2}} {
		if err := p.SetSocket(at[0], at[1], -1); !errors.Is(err, unix.EINVAL) {
			t.Errorf("queue and worker %v: %v", at, err)
		}
	}
}
