package survey

import (
	"cmp"
	"math"
	"os"
	"slices"
)

// Bits of a virtio device's features (Virtual I/O Device 1.2, sections 5.1.3 and 6).
const (
	virtioMTU            = 3
	virtioGuestTSO4      = 7
	virtioGuestTSO6      = 8
	virtioGuestUFO       = 10
	virtioMergeBuffers   = 15
	virtioAccessPlatform = 33
	virtioRingReset      = 40
)

// Unlimited stands for an MTU that nothing limits.
const Unlimited = math.MaxInt

// oneChunkMTU is the largest MTU at which the kernel binds a zero-copy socket that takes frames in one chunk.
const oneChunkMTU = 3814

// onePageMTU is what a page holds beside XDP's headroom, the kernel's tailroom and an Ethernet header.
var onePageMTU = os.Getpagesize() - 590

// singleBufferMTUs has the limits of drivers without multi-buffer XDP. Not all of them enforce theirs
// once a program is attached.
var singleBufferMTUs = map[string]int{
	"virtio_net": onePageMTU, "ena": onePageMTU - 8, "vmxnet3": 3050, "igb": 3046, "ixgbe": 3046, "gve": 2032, "igc": 1500,
}

func (d Driver) hasVirtio(bit int) bool   { return bit < len(d.Virtio) && d.Virtio[bit] == '1' }
func (d Driver) lacksVirtio(bit int) bool { return bit < len(d.Virtio) && d.Virtio[bit] == '0' }

// NativeMTU returns the largest MTU at which native XDP works, as far as that is known.
func (d Driver) NativeMTU() int {
	limit, listed := singleBufferMTUs[d.Name]
	switch {
	case d.Features&MultiBuffer != 0:
		return Unlimited
	case listed:
		return limit
	case d.Features&Redirect != 0:
		return onePageMTU
	}
	return Unlimited
}

// ZeroCopyMTU is [Driver.NativeMTU] for zero-copy mode.
func (d Driver) ZeroCopyMTU() int {
	if d.ZeroCopyBuffers > 1 {
		return d.NativeMTU()
	}
	return min(d.NativeMTU(), oneChunkMTU)
}

// Native is an obstacle to native XDP that the kernel may not report: it might attach the program, and
// then pass no frames to the sockets.
func (s Survey) Native() *Obstacle {
	const remedy = "use generic XDP (--xdp-mode generic), or --link udp, which is faster"
	d := s.Driver
	switch {
	case s.Kind == "bond":
		return because("a bond runs native XDP on its slaves, whose frames a socket on the bond never gets").remedy(remedy)
	case d.Name == "hv_netvsc":
		return because("hv_netvsc runs native XDP on its virtual function, whose frames a socket on %s never gets", s.Name).remedy(remedy)
	case d.lacksVirtio(virtioMergeBuffers) && slices.ContainsFunc([]int{virtioGuestTSO4, virtioGuestTSO6, virtioGuestUFO, virtioMTU}, d.hasVirtio):
		return because("virtio without mergeable buffers accepts a native XDP program and never runs it").remedy("give the NIC mrg_rxbuf=on, or " + remedy)
	case s.MTU > d.NativeMTU():
		return because("%s has native XDP only up to MTU %d", d.Name, d.NativeMTU()).
			remedy("lower the MTU (ip link set %s mtu %d), or "+remedy, s.Name, d.NativeMTU())
	}
	return nil
}

// NativeRefusal is why the kernel will probably refuse native XDP.
func (s Survey) NativeRefusal() *Obstacle {
	d := s.Driver
	switch half := d.MaxQueues / 2; {
	case d.Name == "ena" && d.Queues > half && half > 0:
		return because("ena has native XDP only with half of its queues in use").remedy("ethtool -L %s combined %d", s.Name, half)
	case d.Name == "gve" && d.Queues > half && half > 0:
		return because("gve has native XDP only with half of its queues in use").remedy("ethtool -L %s rx %d tx %[2]d", s.Name, half)
	case d.Name == "gve" && d.Merges:
		return because("gve has no native XDP while the NIC merges segments").remedy("ethtool -K %s lro off rx-gro-hw off", s.Name)
	case d.Name == "ixgbe" && d.Merges:
		return because("ixgbe has no native XDP with LRO").remedy("ethtool -K %s lro off", s.Name)
	case d.Lacks(Redirect):
		return because("%s has no native XDP here", d.Name).remedy("use generic XDP, or --link udp, which is faster")
	}
	return nil
}

// ZeroCopy is an obstacle to zero-copy mode, beside those to native XDP.
func (s Survey) ZeroCopy() *Obstacle {
	d := s.Driver
	switch {
	case d.Lacks(ZeroCopy):
		return because("%s has no zero-copy in %v", d.Name, s.Kernel).remedy("use copy mode, or a kernel in which it has")
	case s.MTU > d.ZeroCopyMTU():
		return because("%s has zero-copy only up to MTU %d", d.Name, d.ZeroCopyMTU()).
			remedy("lower the MTU (ip link set %s mtu %d), or use copy mode", s.Name, d.ZeroCopyMTU())
	}
	return nil
}

// ZeroCopyRefusal is why the kernel will probably refuse zero-copy mode.
func (s Survey) ZeroCopyRefusal() *Obstacle {
	var missing string
	switch d := s.Driver; {
	case !d.TellsFeatures: // No kernel that old has zero-copy on virtio.
		return nil
	case d.lacksVirtio(virtioAccessPlatform):
		missing = "iommu_platform=on,disable-legacy=on"
	case d.lacksVirtio(virtioRingReset):
		missing = "queue_reset=on"
	default:
		return nil
	}
	return because("the virtio device lacks a feature that zero-copy needs").remedy("give the NIC %s in the hypervisor, or use copy mode", missing)
}

// AnyToZeroCopy returns the first of all obstacles to zero-copy mode.
func (s Survey) AnyToZeroCopy() *Obstacle {
	if s.Driver.Lacks(ZeroCopy) {
		return s.ZeroCopy()
	}
	return cmp.Or(s.Native(), s.NativeRefusal(), s.ZeroCopy(), s.ZeroCopyRefusal())
}
