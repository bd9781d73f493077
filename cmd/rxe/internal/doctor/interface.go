package doctor

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/ethernet"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/privilege"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/survey"
)

const (
	// overhead is the most that IPv6, UDP, the transport headers and the ICRC add to a payload.
	overhead            = 88
	smallestMTU         = 256 + overhead
	fullMTU, advisedMTU = 4096 + overhead, 4200
	halfMTU, usualMTU   = 2200, 1500
)

// A candidate is an interface, and what else the checks want to know about it.
type candidate struct {
	survey.Survey
	device     report.Device     // The running daemon's on it, if any.
	counters   map[string]uint64 // Of that device.
	served     link.Kind         // By the running daemon, or "".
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
	if hazard := c.Generic(c.device.Workers); hazard != nil && c.Ethernet && c.xdpIsGeneric() {
		e.add(name, "generic", c.judgeGeneric(hazard))
	}
	if forXDP && c.Driver.Features&survey.ZeroCopy != 0 {
		e.add(name, "zero-copy", c.checkZeroCopy())
	}
	e.add(name, "mtu", c.checkMTU())
	if forXDP {
		e.add(name, "queues", c.checkQueues())
		e.add(name, "memlock", c.checkMemlock())
		e.add(name, "vlan", c.checkVLAN())
		e.add(name, "xdp", c.checkXDP())
		e.add(name, "arp", warnOf(c.SharedSubnet(), "no other interface answers for its subnets"))
	}
	if c.served == link.XDP {
		e.add(name, "frames", c.checkFrames())
	}
	e.add(name, "port", c.checkPort())
	return nil
}

func (e *examination) inspect(iface netif.Interface) (candidate, error) {
	addresses, vlans, err := e.host.Served(iface, nil)
	if err != nil {
		return candidate{}, err
	}
	c := candidate{served: e.linkOf(iface), device: e.deviceOn(iface.Name), addresses: addresses, vlans: len(vlans)}
	c.counters = e.counters[c.device.Name]
	c.Survey, err = survey.Take(e.host, iface)
	c.queues, _ = e.host.Queues(iface)
	c.hasAddress = slices.ContainsFunc(addresses, func(a link.Address) bool { return !a.IP.IsLinkLocalUnicast() })
	return c, err
}

// warnOf turns an obstacle into a warning, and its absence into a finding that all is well.
func warnOf(o *survey.Obstacle, format string, args ...any) Finding {
	if o == nil {
		return OK.because(format, args...)
	}
	return Warn.of(o)
}

func (c candidate) checkLink() Finding {
	switch master := c.Enslaved(); {
	case master != nil:
		return Warn.of(master)
	case !c.Enabled:
		return Fail.because("it is down").remedy("ip link set %s up", c.Name)
	case c.device.Mode == link.Waiting:
		return Fail.because("it is up, and rxed still waits to serve it").remedy("read why in its log (journalctl -u rxed)")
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
	case c.Driver.TellsFeatures && c.AnyToZeroCopy() == nil:
		return OK.because("--link udp is faster than XDP in copy mode, except in latency; the driver also offers --zero-copy, which bypasses the kernel")
	case c.xdpIsGeneric():
		return OK.because("--link udp is faster, since XDP is generic here")
	}
	return OK.because("--link udp is faster in bandwidth and message rate, and --link xdp in latency")
}

// xdpIsGeneric reports whether the running daemon has generic XDP here, or would get no other.
func (c candidate) xdpIsGeneric() bool {
	return strings.HasPrefix(c.device.Mode, "generic") || c.Native() != nil || c.Driver.Lacks(survey.Redirect)
}

func (c candidate) judgeGeneric(hazard *survey.Obstacle) Finding {
	if c.served == link.XDP {
		return Warn.of(hazard)
	}
	return OK.because("--link auto takes UDP: %v", hazard)
}

func (c candidate) checkDriver() Finding {
	obstacle := c.Native()
	if c.served == "" || strings.HasPrefix(c.device.Mode, "generic") { // Native XDP may change the queues.
		obstacle = cmp.Or(obstacle, c.NativeRefusal())
	}
	switch {
	case obstacle != nil:
		return Warn.because("%s; generic XDP is slower, and turns off GRO for all traffic", obstacle.Cause).remedy("%s", obstacle.Remedy)
	case !c.Driver.TellsFeatures:
		return OK.because("%s; this kernel does not say whether it has native XDP, but rxed's log will", c.Driver.Name)
	}
	return OK.because("%s, with native XDP", c.Driver.Name)
}

// checkZeroCopy never warns, since nobody need want that mode.
func (c candidate) checkZeroCopy() Finding {
	if obstacle := c.AnyToZeroCopy(); obstacle != nil {
		return OK.because("not as things are: %v", obstacle)
	}
	return OK.because("the driver offers it; rxed then locks %d MiB with one worker", c.lockedMiB(ethernet.Config{Workers: 1, ZeroCopy: true}))
}

func (c candidate) lockedMiB(config ethernet.Config) uint64 {
	return uint64(ethernet.LockedMemory(config, c.queues)+1<<20-1) >> 20
}

// usefulMTU returns the MTU to advise, which is the least for the largest path MTU that the link can have here.
// If that is not the largest there is, it says why.
func (c candidate) usefulMTU() (mtu int, why string) {
	limit := survey.Unlimited
	switch {
	case c.served == link.UDP || !c.Ethernet:
	case strings.Contains(c.device.Mode, "zero-copy"):
		limit, why = c.Driver.ZeroCopyMTU(), "zero-copy on "+c.Driver.Name
	case c.Native() == nil && c.Driver.NativeMTU() < fullMTU:
		limit, why = c.Driver.NativeMTU(), "native XDP on "+c.Driver.Name
	case c.Kernel.Before(6, 6):
		limit, why = fullMTU-1, "AF_XDP before Linux 6.6"
	}
	for _, mtu := range []int{advisedMTU, halfMTU} {
		if mtu <= limit {
			return mtu, why
		}
	}
	return usualMTU, why
}

func (c candidate) checkMTU() Finding {
	const remedy = "ip link set %s mtu %d, and likewise on the peers and switches"
	mtu, why := c.usefulMTU()
	best := link.PathMTU(mtu)
	switch {
	case c.MTU < smallestMTU:
		return Fail.because("%d is too small for any path MTU", c.MTU).remedy(remedy, c.Name, mtu)
	case link.PathMTU(c.MTU) < best:
		return Warn.because("%d is too small for path MTU %d, so bulk transfers are slower", c.MTU, best).remedy(remedy, c.Name, mtu)
	case mtu < advisedMTU:
		return OK.because("%d has room for path MTU %d, the most for %s; --link udp has no such limit", c.MTU, best, why)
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
	mebibytes := func(workers int) uint64 { return c.lockedMiB(ethernet.Config{Workers: workers}) }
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
	case c.Driver.StripsTags:
		return Warn.because("the NIC strips VLAN tags before XDP; traffic flows, but captures lack the tags").remedy("ethtool -K %s rxvlan off", c.Name)
	}
	return OK.because("VLAN tags reach XDP; VLANs: %d", c.vlans)
}

func (c candidate) checkXDP() Finding {
	switch other := c.OtherProgram(); {
	case c.served == link.XDP:
		return OK.because("rxed's program is attached")
	case other != nil:
		return Warn.because("%s, so rxed takes the UDP link", other.Cause).remedy("%s", other.Remedy)
	}
	return OK.because("no program is attached; many drivers reset the link when one is attached or detached")
}

// checkFrames looks at what becomes of the frames for the running daemon.
func (c candidate) checkFrames() Finding {
	const remedy = "restart rxed with --xdp-mode generic or --link udp"
	steered, lost, bypassed := c.counters["xdp_steered"], c.counters["xdp_lost"], c.counters["xdp_bypassed"]
	switch {
	case lost > 0:
		return Fail.because("%d of the %d frames that XDP steered did not arrive", lost, steered).remedy(remedy)
	case bypassed > steered:
		return Warn.because("%d packets for UDP port 4791 went past XDP to the kernel", bypassed).remedy("check that nothing on the way fragments them, or " + remedy)
	}
	return OK.because("%s; steered: %d, lost: 0", c.device.Mode, steered)
}

func (c candidate) checkPort() Finding {
	if hardware := c.HardwareRoCE(); hardware != nil {
		return Fail.of(hardware)
	}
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
