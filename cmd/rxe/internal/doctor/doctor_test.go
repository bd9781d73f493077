package doctor

import (
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/survey"
)

// These are the hosts that a network namespace cannot imitate.
func TestFindingsOnOtherKernelsAndNICs(t *testing.T) {
	linux := func(major, minor int) kernel.Version { return kernel.Version{Major: major, Minor: minor} }
	jumbo := netif.Interface{Name: "eth7", MTU: 9000}
	usual := netif.Interface{Name: "eth7", MTU: 1500, Ethernet: true}
	on := func(i netif.Interface, d survey.Driver) survey.Survey {
		return survey.Survey{Interface: i, Driver: d, Kernel: linux(6, 18)}
	}
	singleBuffer := func(name string) survey.Driver {
		return survey.Driver{Name: name, TellsFeatures: true, Features: survey.Redirect}
	}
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
		"stripped tags":    {candidate{Survey: on(jumbo, survey.Driver{StripsTags: true}), vlans: 1}.checkVLAN(), Warn, "ethtool -K eth7 rxvlan off"},
		"whole tags":       {candidate{vlans: 1}.checkVLAN(), OK, ""},
		"too many queues":  {candidate{Survey: on(jumbo, survey.Driver{}), queues: 1025}.checkQueues(), Warn, "ethtool -L eth7"},
		"no multi-buffer":  {candidate{Survey: on(jumbo, singleBuffer("new"))}.checkDriver(), Warn, "lower the MTU (ip link set eth7 mtu"},
		"unknown features": {candidate{Survey: on(jumbo, survey.Driver{})}.checkDriver(), OK, ""},

		"ena at MTU 9001":       {candidate{Survey: on(jumbo, singleBuffer("ena"))}.checkDriver(), Warn, "ip link set eth7 mtu"},
		"gve at MTU 8896":       {candidate{Survey: on(jumbo, singleBuffer("gve"))}.checkDriver(), Warn, "ip link set eth7 mtu 2032"},
		"igc with jumbo frames": {candidate{Survey: on(jumbo, singleBuffer("igc"))}.checkDriver(), Warn, "ip link set eth7 mtu 1500"},
		"ena with all queues":   {candidate{Survey: on(usual, survey.Driver{Name: "ena", Queues: 8, MaxQueues: 8})}.checkDriver(), Warn, "ethtool -L eth7 combined 4"},
		"ena with half":         {candidate{Survey: on(usual, survey.Driver{Name: "ena", Queues: 4, MaxQueues: 8})}.checkDriver(), OK, ""},
		"gve with all queues":   {candidate{Survey: on(usual, survey.Driver{Name: "gve", Queues: 4, MaxQueues: 4})}.checkDriver(), Warn, "ethtool -L eth7 rx 2 tx 2"},
		"netvsc":                {candidate{Survey: on(usual, singleBuffer("hv_netvsc"))}.checkDriver(), Warn, "--link udp"},
		"mlx5 with RoCE": {candidate{Survey: on(usual, survey.Driver{Bus: "0000:03:00.0", DoesRoCE: true})}.checkPort(), Fail,
			"devlink dev param set pci/0000:03:00.0 name enable_roce value false"},
		"the MTU for vmxnet3": {candidate{Survey: on(usual, singleBuffer("vmxnet3"))}.checkMTU(), Warn, "mtu 2200"},
		"the MTU for igc":     {candidate{Survey: on(usual, singleBuffer("igc"))}.checkMTU(), OK, ""},
		"the MTU for UDP":     {candidate{Survey: on(usual, singleBuffer("igc")), served: link.UDP}.checkMTU(), Warn, "mtu 4200"},
		"lost frames":         {candidate{counters: map[string]uint64{"xdp_steered": 9, "xdp_lost": 9}}.checkFrames(), Fail, "--link udp"},
		"bypassed frames":     {candidate{counters: map[string]uint64{"xdp_bypassed": 9}}.checkFrames(), Warn, "--link udp"},
		"a daemon that waits": {candidate{Survey: on(netif.Interface{Enabled: true, Carrier: true}, survey.Driver{}), hasAddress: true,
			device: report.Device{Mode: link.Waiting}}.checkLink(), Fail, "journalctl"},
		"an older daemon": {checkVersion("", "v1.1.0", "socket", 1), Warn, "systemctl restart rxed"},
	} {
		if c.got.Status != c.status || !strings.Contains(c.got.Remedy, c.remedy) {
			t.Errorf("%s: got %+v, want %s with remedy %q", name, c.got, c.status, c.remedy)
		}
	}
}
