package nics

import (
	"os"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/test/testhost"
)

const virtioForZeroCopy = "virtio-net-pci,disable-legacy=on,iommu_platform=on"

var (
	virtioNICs = []testhost.NIC{
		{Name: "virtio", Device: virtioForZeroCopy, Queues: 4},
		{Name: "plain0", Device: "virtio-net-pci"},
		{Name: "plain1", Device: "virtio-net-pci"},
	}
	otherNICs = []testhost.NIC{
		{Name: "single", Device: virtioForZeroCopy}, // XDP can add no queue to it, so every frame takes zero-copy.
		{Name: "unmerged", Device: "virtio-net-pci,mrg_rxbuf=off"},
		{Name: "igb", Device: "igb"},
		{Name: "vmxnet3", Device: "vmxnet3"},
		{Name: "e1000e", Device: "e1000e"},
	}

	kernels = []string{"5.10", "6.1", "6.12", "newest"}
	newest  = kernels[3:]
)

type nicCase struct {
	name    string
	kernels []string
	always  string // The kernel under which "make test" runs it too.
	run     func(*testing.T, *machine)
}

var cases = []nicCase{
	{"virtio", kernels, "", testVirtio},
	{"igb", kernels, "", func(t *testing.T, m *machine) { m.use(t, "igb"); m.live(t, "--iface igb", native, "read-bw") }},
	{"e1000e", kernels, "", testWithoutNativeXDP},
	{"vmxnet3", kernels[2:], "", testVmxnet3},
	{"unmerged", kernels, "", testVirtioWithoutMergedBuffers},
	{"bond", kernels, "6.1", testBond},
	{"wide-slave", kernels[2:], "", testBondWithFewerQueuesThanItsSlave},
	{"unit", kernels, "6.1", testUnitsCapabilities},
	{"subnet", newest, "", testTwoNICsOnOneSubnet},
	{"old-jumbo", kernels[:2], "", testJumboFramesOnOldKernels},
	{"refusals", kernels[1:], "", testZeroCopyRefusals},
	{"zero-copy-virtio-1", newest, "", testZeroCopy("single", 1, 1)},
	{"zero-copy-virtio-4", newest, "newest", testZeroCopy("virtio", 2, 4)},
	{"zero-copy-igb-1", newest, "", testZeroCopy("igb", 2, 1)},
	{"zero-copy-igb-4", newest, "", testZeroCopy("igb", 2, 4)},
	{"raised-mtu", newest, "", testZeroCopyGivesWayToALargeMTU},
	{"stopped", newest, "", testStoppedDaemonLeavesTheHostConnected},
	{"sleep", newest, "", testSleepInterruptsNoIdleQueue},
	{"busy-poll", newest, "", testBusyPolling},
}

// Each kernel boots once, for all of its cases.
func TestNICs(t *testing.T) {
	all, nics := os.Getenv("RXED_TEST_ALL_NICS") != "", virtioNICs
	if all {
		nics = slices.Concat(virtioNICs, otherNICs)
	}
	for _, kernel := range kernels {
		chosen := slices.DeleteFunc(slices.Clone(cases), func(c nicCase) bool {
			return !slices.Contains(c.kernels, kernel) || !all && c.always != kernel
		})
		if len(chosen) == 0 {
			continue
		}
		t.Run(kernel, func(t *testing.T) {
			m := boot(t, kernel, nics)
			for _, c := range chosen {
				t.Run(c.name, func(t *testing.T) {
					t.Cleanup(func() { m.expectQuietKernel(t) })
					c.run(t, m)
				})
			}
		})
	}
}
