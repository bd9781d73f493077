package ops

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// A finding is one element of "rxe doctor --json".
type finding struct{ Check, Status, Detail, Remedy string }

// expectDiagnosis compares the checks that are not OK, but for those of the machine itself.
func (n *node) expectDiagnosis(t *testing.T, want string, user []string, flags ...string) {
	t.Helper()
	p := n.start(t, user, program(t, "rxe", "doctor", "--json"), flags)
	status := p.Wait(t)
	var got []string
	for _, f := range parse[[]finding](t, p.Stdout()) {
		if (f.Status == "ok") != (f.Remedy == "") {
			t.Errorf("a remedy is missing or needless: %+v", f)
		}
		if f.Status != "ok" && !slices.Contains([]string{"kernel", "rdma_rxe"}, f.Check) {
			got = append(got, f.Check+":"+f.Status)
		}
	}
	if strings.Join(got, " ") != want || (status == 1) != strings.Contains(want, "fail") {
		t.Errorf("got %v and exit status %d, want %s", got, status, want)
	}
}

func TestDoctorFindsWhatIsWrongAndChangesNothing(t *testing.T) {
	host, peer := testhost.Pair(t, jumbo)
	n := newNode(t, host)
	stranger := append([]string{"prlimit", "--memlock=65536"}, as(t, strangerID)...)
	before := sh(t, host, "ip -details address")
	n.expectDiagnosis(t, "daemon:warn", nil)
	n.expectDiagnosis(t, "daemon:warn privileges:warn memlock:warn", stranger)
	n.expectDiagnosis(t, "daemon:warn interface:fail", nil, "--iface", "eth9,lo")
	rig.Mentions(t, n.rxe(t, "doctor"), "eth0 driver", "veth", "--link udp is faster", "locks 18 MiB", "remedy: start it")
	if after := sh(t, host, "ip -details address"); after != before {
		t.Errorf("the host was\n%sand is\n%s", before, after)
	}

	n.serve(t, program(t, "rxed", "--iface", netlab.Iface, "--group", fmt.Sprint(strangerID)))
	n.expectDiagnosis(t, "", nil)
	n.expectDiagnosis(t, "", stranger)
	n.expectDiagnosis(t, "daemon:fail privileges:warn xdp:warn port:fail", append([]string{"prlimit", "--memlock=65536"},
		as(t, memberID, "--clear-groups", "--inh-caps=+ipc_lock", "--ambient-caps=+ipc_lock")...))
	n.rxed.Stop(t)

	other := rig.Must(bpf.Load(1))(t)
	defer other.Close()
	host.Do(t, func() {
		rig.Check(t, other.AttachGeneric(rig.Must(host.Netlink.LinkByName(netlab.Iface))(t).Attrs().Index))
		squatter := rig.Must(net.ListenUDP("udp4", &net.UDPAddr{Port: 4791}))(t)
		t.Cleanup(func() { _ = squatter.Close() })
	})
	sh(t, host, "ip link set eth0 mtu 1500")
	sh(t, peer, "ip link set eth0 down")
	n.expectDiagnosis(t, "daemon:warn interface:warn mtu:warn xdp:warn port:fail", nil)

	if !kernel.Running().Before(6, 3) {
		sh(t, host, "ip link add bridge0 mtu 300 type bridge")
		sh(t, host, "ip address add 198.51.100.1/24 dev bridge0")
		n.expectDiagnosis(t, "daemon:warn interface:fail driver:warn mtu:fail port:fail", nil, "--iface", "bridge0")
	}
}

func TestDoctorAndLogNameTheInterfaceThatIsInTheWay(t *testing.T) {
	host, _ := testhost.Pair(t, jumbo)
	n := newNode(t, host)
	sh(t, host, "ip link add child link eth0 up type macvlan")
	other := rig.Must(bpf.Load(1))(t)
	defer other.Close()
	host.Do(t, func() { rig.Check(t, other.AttachGeneric(rig.Must(host.Netlink.LinkByName("child"))(t).Attrs().Index)) })
	refused(t, n.start(t, program(t, "rxed", "--iface", netlab.Iface, "--link", "xdp")), "child is stacked on eth0", "ip link set dev child xdp off")
	rig.Mentions(t, n.rxe(t, "doctor", "--iface", netlab.Iface), "child is stacked on eth0")
	sh(t, host, "ip link delete child")

	sh(t, host, "ip link add bridge0 up type bridge")
	sh(t, host, "ip address flush dev eth0")
	sh(t, host, "ip link set eth0 master bridge0")
	n.serve(t, program(t, "rxed", "--iface", netlab.Iface))
	rig.Mentions(t, n.rxed.Output(), "eth0 is a port of bridge0", "--iface bridge0")
	version := strings.Fields(n.rxe(t, "--version"))[2]
	rig.Mentions(t, n.rxe(t, "doctor"), "eth0 is a port of bridge0", "--iface bridge0", version+" answers at")
}
