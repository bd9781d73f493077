package nics

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// Native XDP adds a queue, on which the third worker must not send.
func testVirtio(t *testing.T, m *machine) {
	m.use(t, "virtio", "ethtool -L virtio combined 2")
	m.live(t, "--iface virtio --workers 4", native, "send-bw")
}

func testWithoutNativeXDP(t *testing.T, m *machine) {
	m.use(t, "e1000e")
	m.live(t, "--iface e1000e", generic, "read-bw")
	if m.kernel == "newest" {
		m.stop(t, m.serve(t, "--iface e1000e --workers 2", generic))
		return
	}
	p := m.serve(t, "--iface e1000e --workers 2", udp)
	rig.Mentions(t, p.Output(), "one buffer to two workers", "--workers 1")
	m.carry(t, "write-bw")
	m.stop(t, p)
}

// The driver lets the MTU pass its limit while a program is attached.
func testVmxnet3(t *testing.T, m *machine) {
	m.use(t, "vmxnet3")
	m.live(t, "--iface vmxnet3", native, "read-bw")
	p := m.serve(t, "--iface vmxnet3", native)
	rig.Mentions(t, m.doctor(t, "vmxnet3"), "ip link set vmxnet3 mtu 2200")
	m.setMTU(t, "vmxnet3", jumboMTU)
	p.WaitFor(t, "changed to a slower mode.*"+generic+".*only up to MTU")
	// Any XDP turns off LRO, and an emulated vmxnet3 that starts without it takes no jumbo frames.
	m.Shell(t, "ethtool -K vmxnet3 lro on; ip link set vmxnet3 down; ip link set vmxnet3 up")
	m.ping(t)
	m.carry(t, "write-bw")
	m.stop(t, p)
	m.refuses(t, "--iface vmxnet3 --xdp-mode native", "only up to MTU", "ip link set vmxnet3 mtu")
}

func testVirtioWithoutMergedBuffers(t *testing.T, m *machine) {
	m.use(t, "unmerged")
	p := m.serve(t, "--iface unmerged", generic)
	m.carry(t, "write-bw")
	m.stop(t, p)
	m.refuses(t, "--iface unmerged --xdp-mode native", "mrg_rxbuf=on")
}

func testBond(t *testing.T, m *machine) {
	t.Cleanup(func() { m.Shell(t, "ip link delete both; ip link set plain0 down; ip link set plain1 down") })
	m.use(t, "both", "ip link add both type bond mode active-backup miimon 100", "ip link set plain0 master both", "ip link set plain1 master both")
	m.live(t, "--iface both", generic, "read-bw")
	m.refuses(t, "--iface both --xdp-mode native", "on its slaves", "--link udp")
	rig.Mentions(t, m.doctor(t, "plain0,both"), "plain0 is a port of both", "--iface both", "a bond runs native XDP on its slaves")

	p := m.serve(t, "--iface both", generic)
	m.Shell(t, "ip link set $(cat /sys/class/net/both/bonding/active_slave) down")
	m.ping(t)
	m.carry(t, "write-bw")
	m.stop(t, p)
}

// A bond has 16 queues unless it is told otherwise, and the NICs of a server often have more.
func testBondWithFewerQueuesThanItsSlave(t *testing.T, m *machine) {
	const remedy = "ethtool -L virtio combined 2"
	t.Cleanup(func() { m.Shell(t, "ip link delete both; ip link set virtio down") })
	m.use(t, "both", "ethtool -L virtio combined 4", "ip link add both numrxqueues 2 type bond mode active-backup", "ip link set virtio master both")
	p := m.serve(t, "--iface both", udp)
	rig.Mentions(t, p.Output(), "virtio has more queues than both", remedy)
	rig.Mentions(t, m.doctor(t, "both"), remedy)
	m.carry(t, "write-bw")
	m.stop(t, p)

	m.Shell(t, remedy)
	p = m.serve(t, "--iface both", generic)
	m.carry(t, "write-bw")
	m.stop(t, p)
}

// The interface comes late, when rxed has dropped what it loaded its program with.
func testUnitsCapabilities(t *testing.T, m *machine) {
	unit := rig.Must(os.ReadFile(filepath.Join(testhost.ModuleRoot(t), "deploy/rxed.service")))(t)
	granted := string(regexp.MustCompile(`(?m)^AmbientCapabilities=(.*)$`).FindSubmatch(unit)[1])
	set := "-all" + strings.ReplaceAll(strings.ToLower(" "+granted), " cap_", ",+")
	asService := func(set string) []string {
		return []string{"setpriv", "--reuid=64001", "--regid=64001", "--clear-groups", "--no-new-privs", "--inh-caps=" + set, "--ambient-caps=" + set, "--bounding-set=" + set}
	}
	m.Shell(t, "rm -rf /run/rxed; install -d -o 64001 /run/rxed")
	t.Cleanup(func() { m.Shell(t, "rm -r /run/rxed") })

	p := m.launch(t, asService(set), "--iface plain0 --wait --allow 192.0.2.0/24")
	p.WaitFor(t, `\bready\b`)
	if kept := regexp.MustCompile(`"kept": .*`).FindString(p.Output()); kept == "" || strings.Contains(kept, "PERFMON") {
		t.Errorf("rxed has %q", kept)
	}
	m.use(t, "plain0")
	p.WaitFor(t, "device started.*"+native)
	m.carry(t, "write-bw")
	m.stop(t, p)

	if m.kernel == "5.10" || m.kernel == "6.1" {
		p = m.launch(t, asService(set+",-perfmon"), "--iface plain0 --link xdp")
		p.Wait(t)
		rig.Mentions(t, p.Output(), "grant CAP_PERFMON")
	}
}

// The peer has learnt the other NIC's MAC for the address, as it does if that one answers first.
func testTwoNICsOnOneSubnet(t *testing.T, m *machine) {
	const remedy = "sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2"
	m.use(t, "plain0", "ip link set plain1 up; ip address add 192.0.2.101/24 dev plain1")
	t.Cleanup(func() {
		m.Shell(t, "ip address flush dev plain1; ip link set plain1 down; cd /proc/sys/net/ipv4/conf/all; echo 0 >arp_ignore; echo 0 >arp_announce")
	})
	other := strings.TrimSpace(m.Run(t, "cat", "/sys/class/net/plain1/address"))
	m.peer.Run(t, "ip", "neighbour", "replace", guestIP, "dev", "eth0", "lladdr", other)
	// Replies take the first route, and so the other NIC's address, unless they are told otherwise.
	m.Shell(t, "ip route add "+m.peer.IPv4.String()+" dev plain1 src "+guestIP)
	p := m.serve(t, "--iface plain0", udp)
	rig.Mentions(t, p.Output(), remedy)
	m.carry(t, "write-bw")
	m.stop(t, p)
	rig.Mentions(t, m.doctor(t, "plain0"), remedy)

	m.Shell(t, "/boot/busybox sysctl -w"+strings.TrimPrefix(remedy, "sysctl")+"; ip route replace "+m.peer.IPv4.String()+" dev plain0")
	m.peer.Run(t, "ip", "neighbour", "delete", guestIP, "dev", "eth0")
	p = m.serve(t, "--iface plain0", native)
	m.carry(t, "write-bw")
	m.stop(t, p)
}

func testJumboFramesOnOldKernels(t *testing.T, m *machine) {
	m.use(t, "plain0")
	m.setMTU(t, "plain0", jumboMTU)
	p := m.serve(t, "--iface plain0", generic)
	rig.Mentions(t, p.Output(), "only up to MTU 3506", "at most 2048", "Linux 6.6")
	rig.Mentions(t, m.doctor(t, "plain0"), "the most for AF_XDP before Linux 6.6")
	m.carry(t, "write-bw")
	m.stop(t, p)
}
