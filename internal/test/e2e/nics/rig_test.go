package nics

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

const (
	guestIP  = "192.0.2.100"
	jumboMTU = 4200

	generic  = "generic XDP, copy mode"
	native   = "native XDP, copy mode"
	zeroCopy = "native XDP, zero-copy mode"
	udp      = "UDP sockets"
)

// A machine is a guest, and a peer that runs rxed on this machine's kernel.
type machine struct {
	*testhost.Guest
	kernel     string
	peer       testhost.Host
	peerSocket string
	mtu        int // Of the guest's interface in use.
}

func boot(t *testing.T, kernel string, nics []testhost.NIC) *machine {
	t.Helper()
	testhost.NeedTool(t, "ip", "ethtool", "ping")
	for _, name := range []string{"rxed", "rxe", "rxeperf"} {
		program(t, name) // The guest caches the folder.
	}
	s := testhost.NewSwitch(t, netlab.Wire{MTU: jumboMTU})
	m := &machine{kernel: kernel, peer: s.AddHost(t), peerSocket: rig.SocketPath(t)}
	m.peer.Run(t, "ethtool", "-K", netlab.Iface, "tx", "off") // A guest's XDP would get frames without checksums.
	m.peer.Start(t, program(t, "rxed"), "--iface", netlab.Iface, "--link", "xdp", "--socket", m.peerSocket).WaitFor(t, `\bready\b`)
	m.Guest = s.AddNICGuest(t, kernel, nics...)
	t.Log("Linux", strings.TrimSpace(m.Run(t, "uname", "-r")))
	return m
}

func program(t *testing.T, name string) string { return testhost.BuildPlain(t, "cmd/"+name) }

// use gives an interface the guest's address until the test ends. A script may prepare it.
func (m *machine) use(t *testing.T, iface string, script ...string) {
	t.Helper()
	m.mtu = 1500
	m.Shell(t, strings.Join(append(script, fmt.Sprintf("ip link set %s mtu 1500 up; ip address add %s/24 dev %[1]s", iface, guestIP)), "\n"))
	t.Cleanup(func() { m.Shell(t, fmt.Sprintf("ip address flush dev %s; ip link set %[1]s down", iface)) })
	m.peer.Run(t, "ip", "neighbour", "flush", "all")
	m.ping(t)
}

func (m *machine) setMTU(t *testing.T, iface string, mtu int) {
	t.Helper()
	m.mtu = mtu
	m.Run(t, "ip", "link", "set", iface, "mtu", fmt.Sprint(mtu))
}

// ping waits for an answer to a packet of the full MTU.
func (m *machine) ping(t *testing.T) {
	t.Helper()
	testhost.Eventually(t, "the guest to answer a ping", func() bool {
		return m.peer.Start(t, "ping", "-qc1", "-i0.2", "-w3", "-Mdo", fmt.Sprint("-s", m.mtu-28), guestIP).Wait(t) == 0
	})
}

// download requires that the guest's own TCP gets a stream intact.
func (m *machine) download(t *testing.T) {
	t.Helper()
	data := make([]byte, 512<<10)
	rig.Must(rand.Read(data))(t)
	var listener net.Listener
	m.peer.Do(t, func() { listener = rig.Must(net.Listen("tcp4", ":7000"))(t) })
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write(data) // The sum shows a failure.
			_ = conn.Close()
		}
	}()
	rig.Mentions(t, m.Run(t, "bash", "-c", fmt.Sprintf("sha256sum </dev/tcp/%v/7000", m.peer.IPv4)), fmt.Sprintf("%x", sha256.Sum256(data)))
}

// carry requires verified RDMA in both directions, with ping and TCP beside it.
func (m *machine) carry(t *testing.T, tests ...string) {
	t.Helper()
	for i, test := range tests {
		args := []string{test, "-b", "-q4", "-n6", "-t4", "-u18", "--verify", "--json"}
		server := m.peer.Start(t, program(t, "rxeperf"), append(args, "--socket", m.peerSocket)...)
		testhost.Eventually(t, "the server to listen", func() bool { return m.peer.Run(t, "ss", "-Hltn", "sport", "=", "18515") != "" })
		client := m.Start(t, program(t, "rxeperf"), append(args, m.peer.IPv4.String())...)
		m.ping(t)
		if i == 0 {
			m.download(t)
		}
		rig.Mentions(t, client.Success(t), `"verified":true`)
		server.Success(t)
	}
}

func (m *machine) launch(t *testing.T, prefix []string, flags string) *testhost.Process {
	t.Helper()
	line := slices.Concat(prefix, []string{program(t, "rxed")}, strings.Fields(flags))
	return m.Start(t, line[0], line[1:]...)
}

// serve starts rxed, and requires its mode.
func (m *machine) serve(t *testing.T, flags, mode string, prefix ...string) *testhost.Process {
	t.Helper()
	p := m.launch(t, prefix, flags)
	p.WaitFor(t, `\bready\b`)
	rig.Mentions(t, p.Output(), `"mode": "`+mode+`"`)
	m.ping(t)
	return p
}

func (m *machine) stop(t *testing.T, p *testhost.Process) {
	t.Helper()
	if status := p.Stop(t); status != 0 || strings.Contains(p.Output(), "\tERROR\t") {
		t.Fatalf("rxed exited with status %d, or logged an error", status)
	}
	m.ping(t)
}

// live takes rxed through a stop, a kill and the starts after them, with traffic in the first and last life.
func (m *machine) live(t *testing.T, flags, mode string, tests ...string) {
	t.Helper()
	p := m.serve(t, flags, mode)
	m.carry(t, tests...)
	m.stop(t, p)

	p = m.serve(t, flags, mode)
	p.Signal(t, syscall.SIGKILL)
	p.Wait(t)
	m.ping(t)

	p = m.serve(t, flags, mode)
	m.carry(t, "write-bw")
	if n := m.counters(t); n["xdp_lost"]+n["xsk_tx_invalid"]+n["drop_icrc"]+n["drop_malformed"] > 0 {
		t.Errorf("frames went missing: %v", n)
	}
	m.stop(t, p)
}

// refuses requires that rxed does not start, and says why.
func (m *machine) refuses(t *testing.T, flags string, words ...string) {
	t.Helper()
	p := m.launch(t, nil, flags)
	if status := p.Wait(t); status != 1 {
		t.Fatalf("exit status %d, want 1", status)
	}
	rig.Mentions(t, p.Output(), words...)
}

func (m *machine) counters(t *testing.T) map[string]uint64 {
	t.Helper()
	var stats []report.Stats
	rig.Check(t, json.Unmarshal([]byte(m.Run(t, program(t, "rxe"), "stats", "--json")), &stats))
	return stats[0].Counters
}

func (m *machine) doctor(t *testing.T, iface string) string {
	t.Helper()
	p := m.Start(t, program(t, "rxe"), "doctor", "--iface", iface)
	p.Wait(t)
	return p.Stdout()
}

var (
	complaint = regexp.MustCompile(`(?s)(BUG[: ]|WARNING:|Call Trace|Oops|general protection|NETDEV WATCHDOG|waiting for \S+ to become free).*`)
	// remark matches all else at the level of a warning or above, such as that of a timer on a busy machine.
	remark = regexp.MustCompile(`(?m)^kern *:(emerg|alert|crit|err|warn) *:.*`)
)

// expectQuietKernel looks at the messages since it last did.
func (m *machine) expectQuietKernel(t *testing.T) {
	t.Helper()
	messages := m.Run(t, "dmesg", "--read-clear", "--decode")
	for _, line := range remark.FindAllString(messages, -1) {
		t.Log("the guest's kernel:", line)
	}
	if text := complaint.FindString(messages); text != "" {
		t.Errorf("the guest's kernel complained: %.4000s", text)
	}
}
