package doctor

import (
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/netif"
)

// These are the hosts that a network namespace cannot imitate.
func TestFindingsOnOtherKernelsAndNICs(t *testing.T) {
	linux := func(major, minor int) kernel.Version { return kernel.Version{Major: major, Minor: minor} }
	jumbo := netif.Interface{Name: "eth7", MTU: 9000}
	for name, c := range map[string]struct {
		got    Finding
		status Status
		remedy string
	}{
		"Linux 5.6":        {checkKernel(linux(5, 6), true), Fail, "upgrade"},
		"Linux 5.8":        {checkKernel(linux(5, 8), true), Warn, "upgrade"},
		"Linux 5.9":        {checkKernel(linux(5, 9), true), Warn, "6.6"},
		"Linux 6.6":        {checkKernel(linux(6, 6), true), OK, ""},
		"no AF_XDP":        {checkKernel(linux(7, 0), false), Warn, "CONFIG_XDP_SOCKETS"},
		"Soft-RoCE":        {checkSoftRoCE(t.TempDir()), Warn, "modprobe -r rdma_rxe"},
		"no Soft-RoCE":     {checkSoftRoCE(t.TempDir() + "/missing"), OK, ""},
		"stripped tags":    {candidate{Interface: jumbo, vlans: 1, driver: driver{stripsTags: true}}.checkVLAN(), Warn, "ethtool -K eth7 rxvlan off"},
		"whole tags":       {candidate{vlans: 1}.checkVLAN(), OK, ""},
		"too many queues":  {candidate{Interface: jumbo, queues: 1025}.checkQueues(), Warn, "ethtool -L eth7"},
		"no multi-buffer":  {candidate{Interface: jumbo, driver: driver{tellsFeatures: true, features: xdpRedirect}}.checkDriver(), Warn, "smaller MTU"},
		"unknown features": {candidate{Interface: jumbo}.checkDriver(), OK, ""},
	} {
		if c.got.Status != c.status || !strings.Contains(c.got.Remedy, c.remedy) {
			t.Errorf("%s: got %+v, want %s with remedy %q", name, c.got, c.status, c.remedy)
		}
	}
}
