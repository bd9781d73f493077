package doctor

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/ethernet"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/privilege"
)

const (
	// overhead is the most that IPv6, UDP, the transport headers and the ICRC add to a payload.
	overhead            = 88
	smallestMTU         = 256 + overhead
	fullMTU, advisedMTU = 4096 + overhead, 4200
)

// A candidate is an interface, and what else the checks want to know about it.
type candidate struct {
	netif.Interface
	driver
	served     link.Kind // By the running daemon, or "".
	addresses  []link.Address
	hasAddress bool // Other than a link-local one.
	queues     int
	vlans      int
}

func (e *examination) examineInterface(name string) error {
	iface, err := e.host.InterfaceByName(name)
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return err
	}
	if err != nil {
		e.add(name, "interface", Fail.because("there is no such interface").remedy("choose one that \"ip link\" lists in this network namespace"))
		return nil
	}
	c, err := e.inspect(iface)
	if err != nil {
		return err
	}
	e.add(name, "interface", c.checkLink())
	e.add(name, "link", c.compareLinks())
	forXDP := c.Ethernet && c.served != link.UDP
	if forXDP {
		e.add(name, "driver", c.checkDriver())
	}
	e.add(name, "mtu", c.checkMTU())
	if forXDP {
		e.add(name, "queues", c.checkQueues())
		e.add(name, "memlock", c.checkMemlock())
		e.add(name, "vlan", c.checkVLAN())
		e.add(name, "xdp", c.checkXDP())
	}
	e.add(name, "port", c.checkPort())
	return nil
}

func (e *examination) inspect(iface netif.Interface) (candidate, error) {
	addresses, vlans, err := e.host.Served(iface, nil)
	c := candidate{Interface: iface, driver: askDriver(iface), served: e.linkOf(iface), addresses: addresses, vlans: len(vlans)}
	c.queues, _ = e.host.Queues(iface)
	c.hasAddress = slices.ContainsFunc(addresses, func(a link.Address) bool { return !a.IP.IsLinkLocalUnicast() })
	return c, err
}

func (c candidate) checkLink() Finding {
	switch {
	case !c.Enabled:
		return Fail.because("it is down").remedy("ip link set %s up", c.Name)
	case !c.Carrier:
		return Warn.because("it has no carrier").remedy("check the cable and the other end")
	case !c.hasAddress:
		return Warn.because("it has no address beyond its own link").remedy("ip address add ADDRESS/BITS dev %s", c.Name)
	}
	return OK.because("up, with an address")
}

// compareLinks says which link is faster, by what the driver offers. docs/performance.md has the figures.
func (c candidate) compareLinks() Finding {
	switch {
	case !c.Ethernet:
		return OK.because("only --link udp works here, since XDP needs Ethernet")
	case c.features&xdpZeroCopy != 0:
		return OK.because("--link udp is faster than XDP in copy mode, except in latency; the driver also offers --zero-copy, which bypasses the kernel")
	case c.features&xdpRedirect == 0 && c.tellsFeatures:
		return OK.because("--link udp is faster, since XDP is generic here")
	}
	return OK.because("--link udp is faster in bandwidth and message rate, and --link xdp in latency")
}

func (c candidate) checkDriver() Finding {
	switch {
	case !c.tellsFeatures:
		return OK.because("%s; this kernel does not say whether it has native XDP, but rxed's log will", c.driverName)
	case c.features&xdpRedirect == 0:
		return Warn.because("%s has no native XDP, and generic XDP is slower", c.driverName).remedy("use a NIC whose driver has it, such as mlx5, ice or i40e")
	case c.features&xdpMultiBuffer == 0 && c.MTU > singleBufferMTU:
		return Warn.because("%s may have no native XDP at MTU %d", c.driverName, c.MTU).remedy("if rxed's log says generic XDP, try a smaller MTU (ip link set %s mtu 2200)", c.Name)
	}
	return OK.because("%s, with native XDP", c.driverName)
}

func (c candidate) checkMTU() Finding {
	const remedy = "ip link set %s mtu %d, and likewise on the peers and switches"
	switch {
	case c.MTU < smallestMTU:
		return Fail.because("%d is too small for any path MTU", c.MTU).remedy(remedy, c.Name, advisedMTU)
	case c.MTU < fullMTU:
		return Warn.because("%d is too small for path MTU 4096, so bulk transfers are slower", c.MTU).remedy(remedy, c.Name, advisedMTU)
	}
	return OK.because("%d has room for path MTU 4096", c.MTU)
}

func (c candidate) checkQueues() Finding {
	if c.queues > bpf.MaxQueues {
		return Warn.because("%d receive queues are too many for XDP", c.queues).remedy("ethtool -L %s combined %d", c.Name, bpf.MaxQueues)
	}
	return OK.because("receive queues: %d", c.queues)
}

func (c candidate) checkMemlock() Finding {
	mebibytes := func(workers int) uint64 {
		return uint64(ethernet.LockedMemory(ethernet.Config{Workers: workers}, c.queues)+1<<20-1) >> 20
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // It cannot fail for this resource.
	if need := mebibytes(1); c.served == "" && limit.Cur>>20 < need && len(privilege.ToLockMemory.Missing()) > 0 {
		return Warn.because("the XDP link locks %d MiB, and this user may lock %d KiB", need, limit.Cur>>10).remedy("raise the limit (ulimit -l), or grant %v", privilege.ToLockMemory)
	}
	return OK.because("rxed locks %d MiB with one worker, and %d MiB with two", mebibytes(1), mebibytes(2))
}

func (c candidate) checkVLAN() Finding {
	switch {
	case c.vlans == 0:
		return OK.because("it has no VLANs")
	case c.stripsTags:
		return Warn.because("the NIC strips VLAN tags before XDP; traffic flows, but captures lack the tags").remedy("ethtool -K %s rxvlan off", c.Name)
	}
	return OK.because("VLAN tags reach XDP; VLANs: %d", c.vlans)
}

func (c candidate) checkXDP() Finding {
	switch {
	case c.served == link.XDP:
		return OK.because("rxed's program is attached")
	case c.XDP:
		return Warn.because("another XDP program is attached, so rxed takes the UDP link").remedy("stop its owner, or remove it (ip link set dev %s xdp off)", c.Name)
	}
	return OK.because("no program is attached")
}

func (c candidate) checkPort() Finding {
	if c.served != "" {
		return OK.because("rxed holds UDP port 4791")
	}
	switch err := ethernet.CheckPort(c.addresses); {
	case errors.Is(err, unix.EADDRINUSE):
		return Fail.because("UDP port 4791 is taken").remedy("stop its owner (ss -ulpn sport = 4791), or unload Soft-RoCE (modprobe -r rdma_rxe)")
	case err != nil:
		return Fail.because("%v", err).remedy("allow UDP sockets in any sandbox")
	}
	return OK.because("UDP port 4791 is free")
}
