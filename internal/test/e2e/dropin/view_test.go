package dropin

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestEveryCallThatTakesAPath(t *testing.T) {
	n := startNode(t, testhost.Local, 0, "--loopback")
	for _, flags := range [][]string{{"-O0"}, {"-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64"}} {
		n.Start(t, compile(t, "cc", "paths", flags...)).Success(t)
	}
}

// A dialogue is a program under one rxe run, which takes commands on its standard input.
type dialogue struct {
	*testhost.Process
	input io.Writer
}

func (n node) converse(t *testing.T, program string, args ...string) dialogue {
	t.Helper()
	cmd := n.command(t, program, args...)
	input := rig.Must(cmd.StdinPipe())(t)
	return dialogue{n.StartCmd(t, cmd, n.cpu), input}
}

// ask sends a line, and returns the first group of the answer's pattern.
func (d dialogue) ask(t *testing.T, line, answer string) string {
	t.Helper()
	rig.Must(fmt.Fprintln(d.input, line))(t)
	return d.WaitFor(t, answer)[1]
}

func TestToolsShowTheDeviceAsItIsNow(t *testing.T) {
	testhost.NeedTool(t, "ibstat", "ibstatus", "rdma")
	a, b := twoNodes(t)
	shell := a.converse(t, "sh")
	output := func(script string) string { return shell.ask(t, script+"; echo END", `(?s)^(.*?)END\n`) }
	shows := func(script string, words ...string) {
		t.Helper()
		rig.Mentions(t, output(script), words...)
	}
	shows("ibstat", "CA 'rxed0'", "State: Active", "Link layer: Ethernet")
	shows("ibstatus", "'rxed0' port 1", "4: ACTIVE", "fe80:0000")
	shows("rdma link; rdma link show rxed0/1 -j", "link rxed0/1 state ACTIVE physical_state LINK_UP netdev eth0", `"ifname":"rxed0","port":1,"state":"ACTIVE"`)
	shows("rdma dev; rdma -j dev", "0: rxed0: node_type ca", `"node_type":"ca"`)
	shows("rdma statistic; rdma -j statistic", "link rxed0/1 sent_pkts 0 rcvd_pkts 0", `"sent_pkts":0`)
	shows("rdma system", "netns shared copy-on-fork on")
	shows("rdma resource; rdma link delete rxed0 2>&1", "rxed0: pd 0 cq 0 qp 0", "not supported")
	shows("cd /sys/class/infiniband/rxed0/ports/1; cat hw_counters/rdma_recvs", "0\n")

	pingpong("ibv_rc_pingpong").run(t, a, b, a.IPv4.String())
	shows("cat hw_counters/rdma_recvs", "50\n")
	shows("rdma statistic", " rdma_sends 50 rdma_recvs 50")

	a.Run(t, "ip", "address", "add", "198.51.100.7/24", "dev", netlab.Iface)
	testhost.Eventually(t, "the new GID", func() bool { return strings.Contains(output("cat gids/?"), ":ffff:c633:6407") })
	a.Run(t, "ip", "link", "set", netlab.Iface, "down")
	testhost.Eventually(t, "the link to go down", func() bool { return output("cat hw_counters/link_downed") == "1\n" })
	shows("ibstatus; rdma link", "1: DOWN", "state DOWN")

	a.rxed.Stop(t)
	shows("cd /; rdma -j link; ls -a /sys/class/infiniband", "[]\n.\n..\n")
	if text := output("ls -R /sys/class/infiniband* /dev/infiniband"); strings.Contains(text, "rxed0") || strings.Contains(text, "uverbs") {
		t.Errorf("the device outlives its daemon:\n%s", text)
	}
}

func TestServerInTheBackgroundKeepsItsView(t *testing.T) {
	testhost.NeedTool(t, "setsid", "ibv_devices")
	dir := t.TempDir()
	cmd := alone(t, rxe(t), "run", "--", "sh", "-c", `cd "$0"; setsid timeout 60 sh -c "$1" >draft 2>&1 & exit 3`, dir,
		`until [ -e go ]; do sleep 0.01; done; cat /sys/class/infiniband/rxed0/ports/1/state; ibv_devices; mv draft seen`)
	// The pipe ends only if the keeper lets go of it.
	pipe := exec.Command("sh", append([]string{"-c", `{ "$@"; echo "status $?"; } 2>&1 | cat`, "sh"}, cmd.Args...)...)
	pipe.Env = cmd.Env
	rig.Mentions(t, testhost.Local.StartCmd(t, pipe).Success(t), "status 3")

	rig.Check(t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o644))
	temp := strings.TrimPrefix(cmd.Env[len(cmd.Env)-1], "TMPDIR=")
	testhost.Eventually(t, "the keeper to clean up", func() bool { return len(rig.Must(os.ReadDir(temp))(t)) == 0 })
	rig.Mentions(t, string(rig.Must(os.ReadFile(filepath.Join(dir, "seen")))(t)), "4: ACTIVE", "rxed0")
}

// listTree prints a line for each file and link of the only device. It is one process, as the guest is slow.
const listTree = `
import glob, os, sys
for top in sorted(glob.glob("/sys/class/infiniband*/*")) + ["/sys/class/misc/rdma_cm"]:
    print(top, "->", os.path.realpath(top))
    for folder, folders, files in os.walk(top):
        for path in (folder + "/" + name for name in folders + files):
            if os.path.islink(path):
                print(path, "->", os.readlink(path))
            elif os.path.isfile(path) and not (path[-3:].isdigit() or path[-2:].isdigit()):
                try: print(path, "=", repr(open(path).read()))
                except OSError: print(path, "=", repr(""))
for node in glob.glob("/dev/infiniband/*"):
    print(node, "is", os.stat(node).st_mode >> 12)
`

var (
	// The connection manager's counts by type of message.
	onlyTheKernelHas = regexp.MustCompile(`/cm_[rt]x_\w+/`)
	// These tell of the device itself, and need only have the same form.
	ownValue = regexp.MustCompile(`/(\w+_guid|gids/\d|cap_mask|hw_counters/\w+|rdma_cm/dev|rdma_cm/uevent)$`)
	ownText  = regexp.MustCompile(`/(fw_ver|node_desc|rate)$`)
	number   = regexp.MustCompile(`[0-9a-f]+`)
)

func treeOf(t *testing.T, m machine, device string) map[string]string {
	t.Helper()
	files := map[string]string{}
	p := m.Start(t, "/usr/bin/python3", "-ISc", listTree)
	p.Timeout *= 3
	for line := range strings.Lines(strings.ReplaceAll(p.Success(t), device, "DEVICE")) {
		path, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch {
		case ownValue.MatchString(path):
			value = number.ReplaceAllString(value, "N")
		case ownText.MatchString(path):
			value = "any"
		}
		files[path] = value
	}
	return files
}

// compareTrees requires ours to have each file of Soft-RoCE's. Both have a link-local address and two more.
func compareTrees(t *testing.T, n node, g *testhost.Guest) {
	ours, compared := treeOf(t, n, "rxed0"), 0
	for path, want := range treeOf(t, g, "rxe0") {
		if onlyTheKernelHas.MatchString(path) {
			continue
		}
		if compared++; ours[path] != want {
			t.Errorf("%s: got %s, want %s", path, ours[path], want)
		}
	}
	if compared < 100 {
		t.Errorf("compared only %d files", compared)
	}
	t.Log("compared", compared, "files")
}
