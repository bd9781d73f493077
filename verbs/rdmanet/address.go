package rdmanet

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/rxed/rxed/verbs"
)

// families holds the IP versions of each network. TCP's names are there for callers such as net/http.
var families = map[string]string{network: "ip", "tcp": "ip", "tcp4": "ip4", "tcp6": "ip6"}

// lookup turns "host:port" into at least one address, IPv4 first. An empty host is the wildcard.
func lookup(ctx context.Context, networkName, address string) ([]netip.AddrPort, error) {
	family := families[networkName]
	if family == "" {
		return nil, fmt.Errorf("%w: %w; use rdma, tcp, tcp4 or tcp6", net.UnknownNetworkError(networkName), verbs.ErrInvalid)
	}
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; write it as host:port", err, verbs.ErrInvalid)
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, fmt.Errorf("%w: %w; use a port from 0 to 65535", err, verbs.ErrInvalid)
	}
	if host == "" && family == "ip4" {
		host = "0.0.0.0"
	}
	ip, err := netip.ParseAddr(cmp.Or(host, "::")) // The resolver would add 0.0.0.0 to ::.
	ips := []netip.Addr{ip}
	if err != nil {
		if ips, err = net.DefaultResolver.LookupNetIP(ctx, family, host); err != nil {
			return nil, err
		}
	} else if family != "ip" && ip.Unmap().Is4() != (family == "ip4") {
		return nil, fmt.Errorf("%v is not an address for %s: %w; use the network rdma", ip, networkName, verbs.ErrInvalid)
	}
	found := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		found[i] = netip.AddrPortFrom(ip.Unmap(), uint16(port))
	}
	slices.SortStableFunc(found, func(a, b netip.AddrPort) int { return a.Addr().BitLen() - b.Addr().BitLen() })
	return found, nil
}

// routeSource returns the address that the kernel would send to dest from, or the zero address.
func routeSource(dest netip.AddrPort) netip.Addr {
	socket, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(dest)) // Connecting sends nothing.
	if err != nil {
		return netip.Addr{}
	}
	defer socket.Close()
	return socket.LocalAddr().(*net.UDPAddr).AddrPort().Addr()
}
