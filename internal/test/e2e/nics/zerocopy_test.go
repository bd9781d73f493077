package nics

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
)

func testZeroCopy(iface string, queues, workers int) func(*testing.T, *machine) {
	return func(t *testing.T, m *machine) {
		m.use(t, iface, fmt.Sprintf("ethtool -L %s combined %d", iface, queues))
		m.live(t, fmt.Sprintf("--iface %s --zero-copy --workers %d", iface, workers), zeroCopy, "write-bw", "read-bw", "send-bw")
	}
}

func testZeroCopyRefusals(t *testing.T, m *machine) {
	m.use(t, "plain0")
	switch m.kernel {
	case "6.1":
		m.refuses(t, "--iface plain0 --zero-copy", "offers no zero-copy", "copy mode")
	case "6.12":
		m.refuses(t, "--iface plain0 --zero-copy", "virtio_net has no zero-copy in Linux 6.12", "copy mode")
	default:
		m.refuses(t, "--iface plain0 --zero-copy", "iommu_platform=on")
		m.Shell(t, "ip link set virtio mtu 4200 up; ip link set igb mtu 4200 up")
		t.Cleanup(func() { m.Shell(t, "ip link set virtio down; ip link set igb down") })
		m.refuses(t, "--iface virtio --zero-copy", "zero-copy only up to MTU", "ip link set virtio mtu")
		m.refuses(t, "--iface igb --zero-copy", "only up to MTU 3046", "ip link set igb mtu")
	}
	m.ping(t)
}

func testZeroCopyGivesWayToALargeMTU(t *testing.T, m *machine) {
	m.use(t, "virtio")
	p := m.serve(t, "--iface virtio --zero-copy --workers 2", zeroCopy)
	rig.Mentions(t, m.doctor(t, "virtio"), "ip link set virtio mtu 2200")
	m.setMTU(t, "virtio", jumboMTU)
	p.WaitFor(t, "changed to a slower mode.*"+native+".*only up to MTU")
	m.carry(t, "write-bw")
	m.setMTU(t, "virtio", 2200)
	p.WaitFor(t, "changed mode.*"+zeroCopy)
	m.carry(t, "write-bw")
	m.stop(t, p)
}

// stray returns a function that sends the guest a packet which XDP steers by its QP number, and rxed drops.
func (m *machine) stray(t *testing.T) func(qpn uint32) {
	var conn net.Conn
	m.peer.Do(t, func() { conn = rig.Must(net.Dial("udp4", guestIP+":4791"))(t) })
	t.Cleanup(func() { rig.Check(t, conn.Close()) })
	return func(qpn uint32) {
		packet := make([]byte, 32)
		binary.BigEndian.PutUint32(packet[4:], qpn)
		rig.Must(conn.Write(packet))(t)
	}
}

func testStoppedDaemonLeavesTheHostConnected(t *testing.T, m *machine) {
	const packets, burst = 20000, 200 // More than all of the chunks, and less than the tap holds.
	for _, iface := range []string{"single", "igb"} {
		t.Run(iface, func(t *testing.T) {
			m.use(t, iface, "ethtool -L "+iface+" combined 1")
			p := m.serve(t, "--iface "+iface+" --zero-copy --workers 4", zeroCopy)
			p.Signal(t, syscall.SIGSTOP)
			send := m.stray(t)
			for i := range uint32(packets) {
				if send(4 + i%4); i%burst == 0 {
					m.ping(t)
				}
			}
			m.download(t)
			p.Signal(t, syscall.SIGCONT)
			if n := m.counters(t); n["xsk_rx_ring_full"] == 0 {
				t.Errorf("no ring was full: %v", n)
			}
			m.carry(t, "write-bw")
			m.stop(t, p)
		})
	}
}

// interrupts returns those of each of igb's queues.
func (m *machine) interrupts(t *testing.T) (counts []int) {
	for line := range strings.Lines(m.Run(t, "grep", "igb-", "/proc/interrupts")) {
		counts = append(counts, rig.Must(strconv.Atoi(strings.Fields(line)[1]))(t))
	}
	return counts
}

// One flow wakes the worker again and again, on one queue.
func testSleepInterruptsNoIdleQueue(t *testing.T, m *machine) {
	const wakes = 200
	m.use(t, "igb", "ethtool -L igb combined 4")
	p := m.serve(t, "--iface igb --zero-copy", zeroCopy)
	send, before := m.stray(t), m.interrupts(t)
	for range wakes {
		send(2)
		time.Sleep(5 * time.Millisecond)
	}
	grown := m.interrupts(t)
	for i := range grown {
		grown[i] -= before[i]
	}
	t.Log("interrupts by queue:", grown)
	most := slices.Max(grown)
	busy := slices.DeleteFunc(grown, func(n int) bool { return n <= most/4 })
	if most < wakes/10 || len(busy) > 2 { // A queue may have one interrupt for receiving and one for sending.
		t.Error("the idle queues were interrupted too, or none was")
	}
	m.stop(t, p)
}

// Interrupts are deferred for so long that polling finds frames first.
func testBusyPolling(t *testing.T, m *machine) {
	const settings = "echo %d >/sys/class/net/%s/napi_defer_hard_irqs; echo %d >/sys/class/net/%[2]s/gro_flush_timeout"
	polled := func() string { return m.Shell(t, "nstat -asz TcpExtBusyPollRxPackets | grep Busy") }
	for _, iface := range []string{"virtio", "igb"} {
		t.Run(iface, func(t *testing.T) {
			m.use(t, iface, "ethtool -L "+iface+" combined 2", fmt.Sprintf(settings, 100, iface, 5*time.Millisecond))
			t.Cleanup(func() { m.Shell(t, fmt.Sprintf(settings, 0, iface, 0)) })
			before := polled()
			p := m.serve(t, "--iface "+iface+" --zero-copy --busy-poll --workers 2", zeroCopy)
			m.carry(t, "write-bw", "read-bw")
			if after := polled(); iface == "virtio" && after == before { // On the emulated igb the kernel counts none.
				t.Errorf("the workers polled for no frame: %s", after)
			}
			m.stop(t, p)
		})
	}
}
