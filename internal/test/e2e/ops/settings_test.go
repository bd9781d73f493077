package ops

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestOneDaemonServesSeveralInterfacesNamedInItsEnvironment(t *testing.T) {
	hostA, middle, hostB := testhost.Routed(t, jumbo)
	both := newNode(t, middle).serve(t,
		[]string{"env", "RXED_IFACE=eth0,eth1", "RXED_XDP_MODE=generic", "RXED_WORKERS=3", "RXED_METRICS=", "RXED_VERSION=1.0"},
		program(t, "rxed", "--workers", "2"))
	devices := parse[[]report.Device](t, both.rxe(t, "devices", "--json"))
	if len(devices) != 2 {
		t.Fatalf("got devices %+v, want two", devices)
	}
	for i, peer := range []testhost.Host{hostA, hostB} {
		d := devices[i]
		if d.Interface != fmt.Sprint("eth", i) || d.Workers != 2 || !strings.Contains(d.Mode, "generic") {
			t.Errorf("device %d is %+v", i, d)
		}
		dev := rig.Own(t, rig.Must(verbs.Open(verbs.WithSocket(both.Socket), verbs.WithDevice(d.Name)))(t))
		from, to := rig.Connected(t, dev, startNode(t, peer).Open(t), rig.Options{})
		if gid := from.Endpoint().GID; !netip.PrefixFrom(peer.IPv4, 24).Contains(gid) {
			t.Errorf("%s has GID %v, and its peer %v", d.Name, gid, peer.IPv4)
		}
		rig.Everything(from, to, 5000)
	}
}

func TestBadSettingsAreRefused(t *testing.T) {
	n := newNode(t, testhost.NewHost(t))
	for _, c := range []struct{ variable, flags, words string }{
		{"RXED_WORKERS=many", "--loopback", "RXED_WORKERS many"},
		{"RXED_ALLOW=192.0.2.0/33", "--iface eth0", "RXED_ALLOW 192.0.2.0/33"},
		{"RXED_LOOPBACK=maybe", "", "RXED_LOOPBACK"},
		{"", "--iface eth0 --allow=", "--allow"},
		{"", "--iface eth0,eth0", "twice"},
		{"", "--loopback --allow ::/0", "--allow"},
		{"", "--loopback --group no-such-group", "no-such-group groupadd"},
		{"", "--iface eth0, eth1", "--iface empty"},
		{"", "--loopback false", "false --zero-copy=false"},
		{"RXED_WORKERS=1,000", "--loopback", "RXED_WORKERS separator"},
		{"", "--loopback --pprof", "--metrics"},
		{"", "--loopback --metrics 9479", "--metrics localhost:9479"},
	} {
		p := n.start(t, strings.Fields("env "+c.variable), program(t, "rxed", strings.Fields(c.flags)...))
		refused(t, p, strings.Fields(c.words)...)
	}
}

func TestEveryFlagIsInTheManualAndTheSettingsFile(t *testing.T) {
	read := func(name string) string {
		return string(rig.Must(os.ReadFile(filepath.Join(testhost.ModuleRoot(t), name)))(t))
	}
	manual, settings := read("docs/operations.md"), read("deploy/rxed.env")
	help := newNode(t, testhost.Local).start(t, program(t, "rxed", "--help")).Success(t)
	rig.Mentions(t, help, "\n      --iface")
	for _, match := range regexp.MustCompile(`(?m)^      --(\S+)`).FindAllStringSubmatch(help, -1) {
		rig.Mentions(t, manual, "`--"+match[1])
		if match[1] != "socket" { // The unit lets rxed write only to the default's folder.
			rig.Mentions(t, settings, "RXED_"+strings.ToUpper(strings.ReplaceAll(match[1], "-", "_"))+"=")
		}
	}
}

func TestSettingsAsPeopleTypeThem(t *testing.T) {
	_, middle, _ := testhost.Routed(t, jumbo)
	for _, c := range []struct {
		variables, flags []string
		want, warning    string // The first is each device's interface, workers, mode and allowed sources.
	}{
		{[]string{"RXED_CLIENT_COPY=0", "RXED_DUMPABLE=1"}, []string{"--loopback", "--workers", "010"}, " 10 loopback [];", ""},
		{[]string{"RXED_IFACE=eth0", "RXED_ALLOW=192.0.2.0/24", "RXED_ZERO_COPY=true"}, []string{"--loopback"}, " 1 loopback [];", ""},
		{[]string{"RXED_LOOPBACK=yes", "RXED_XDP_MODE=native"}, []string{"--iface=eth1", "--link=UDP"}, "eth1 1 UDP sockets [];", ""},
		{[]string{"RXED_IFACE=eth0, eth1\r", "RXED_XDP_MODE=GENERIC", "RXED_ZERO_COPY=no", "RXED_LOG_LEVEL=INFO "}, nil,
			"eth0 1 generic XDP, copy mode [];eth1 1 generic XDP, copy mode [];", ""},
		{[]string{"RXED_LINK=udp"}, []string{"--iface", "eth0", "--xdp-mode", "native", "--allow", "192.0.2.7/2 2001:db8::1"},
			"eth0 1 native XDP, copy mode [192.0.0.0/2 2001:db8::1/128];", `"written": "192.0.2.7/2", "allowed": "192.0.0.0/2"`},
		{[]string{"RXED_ALLOWED=192.0.2.0/24"}, []string{"--iface", "eth0"}, "eth0 1 native XDP, copy mode [];", `"variable": "RXED_ALLOWED"`},
	} {
		n := newNode(t, middle).serve(t, []string{"env"}, c.variables, program(t, "rxed", c.flags...))
		var got string
		for _, d := range n.devices(t) {
			got += fmt.Sprintf("%s %d %s %v;", d.Interface, d.Workers, d.Mode, d.Allow)
		}
		if got != c.want || strings.Contains(n.rxed.Output(), "\tWARN\t") != (c.warning != "") {
			t.Errorf("%q %q gave %q, want %q", c.variables, c.flags, got, c.want)
		}
		rig.Mentions(t, n.rxed.Output(), c.warning)
		n.rxed.Stop(t)
	}
}
