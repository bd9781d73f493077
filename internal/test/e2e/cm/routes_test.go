package cm

import (
	"net"
	"net/netip"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs/rdmanet"
)

func TestStreamsTakeTheDeviceOfTheirRoute(t *testing.T) {
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	second := func(prefix string) netlab.Port {
		return netlab.Port{Name: "second", Addrs: []netip.Prefix{netip.MustParsePrefix(prefix)}}
	}
	rig.Check(t, netlab.Veth(hostA.Host, second("198.51.100.1/24"), hostB.Host, second("198.51.100.2/24"), netlab.Wire{}))
	both := []string{"--iface", netlab.Iface, "--iface", "second"}
	a, b := startDaemon(t, hostA, both...), startDaemon(t, hostB, both...)

	l := rig.Must((&rdmanet.ListenConfig{Socket: b.socket}).Listen(t.Context(), "rdma", ":0"))(t)
	defer l.Close()
	for dest, source := range map[netip.Addr]netip.Addr{
		b.IPv4: a.IPv4, b.IPv6: a.IPv6, netip.MustParseAddr("198.51.100.2"): netip.MustParseAddr("198.51.100.1"),
	} {
		var client net.Conn
		var err error
		a.Do(t, func() {
			client, err = (&rdmanet.Dialer{Socket: a.socket}).DialContext(patient(t), "rdma", at(dest, l.Addr().(rdmanet.Addr).Port()))
		})
		rig.Check(t, err)
		server := rig.Must(l.Accept())(t)
		equal(t, server.RemoteAddr().(rdmanet.Addr).Addr(), source)
		rig.Check(t, client.Close())
		rig.Check(t, server.Close())
	}
}
