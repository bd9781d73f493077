package ops

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// A container is a node that has booted systemd, with the unit installed.
type container struct {
	*node
	init string // The ID of its first process.
}

func bootContainer(t *testing.T, h testhost.Host) container {
	t.Helper()
	testhost.NeedTool(t, "unshare", "nsenter", "setpriv", "systemd-nspawn", "systemd-sysusers", "systemctl")
	p := h.Start(t, "unshare", "--mount", "--cgroup", "--propagation", "private", "testdata/container", t.TempDir(),
		filepath.Dir(unitPath(t)), testhost.BuildPlain(t, "cmd/rxed"), testhost.BuildPlain(t, "cmd/rxe"))
	unshare := p.WaitFor(t, `the container is below (\d+)\n`)[1]
	c := container{node: &node{Host: h}}
	testhost.Eventually(t, "systemd to boot", func() bool {
		if p.Exited() {
			t.Fatal("the container has ended")
		}
		c.init = childOf(childOf(unshare))
		name, _ := os.ReadFile("/proc/" + c.init + "/comm")
		_, err := os.Stat("/proc/" + c.init + "/root/run/systemd/journal/stdout")
		return string(name) == "systemd\n" && err == nil
	})
	c.Socket = "/proc/" + c.init + "/root/run/rxed/rxed.sock"
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(c.run(t, "journalctl -u rxed"))
		}
	})
	return c
}

// childOf returns the ID of a process's only child, or "" while it has none.
func childOf(pid string) string {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", pid))
	return strings.TrimSpace(string(children))
}

func (c container) run(t *testing.T, script string) string {
	t.Helper()
	return c.Run(t, "nsenter", "--mount", "--pid", "--target", c.init, "env", "-i", "PATH=/opt/bin:/usr/bin:/usr/sbin", "sh", "-ec", script)
}

func TestUnitUnderSystemd(t *testing.T) {
	hostA, hostB := testhost.Pair(t, jumbo)
	c, far := bootContainer(t, hostA), startNode(t, hostB)
	c.run(t, `printf 'RXED_IFACE=eth0, late\nRXED_ALLOW=192.0.2.0/24\n' >>/etc/default/rxed; systemctl start rxed`)
	rig.Mentions(t, c.run(t, "setpriv --reuid nobody --regid rxed --clear-groups rxe devices"), "native XDP", "192.0.2.0/24", "waiting for the interface")
	lasting := streamBetween(t, far, c.node)

	c.run(t, `printf '; Two lines.\nRXED_ALLOW=192.0.2.0/24,\\\n  198.51.100.2\n' >>/etc/default/rxed; systemctl reload rxed`)
	testhost.Eventually(t, "the reload", func() bool { return len(c.devices(t)[0].Allow) == 2 })
	for range 2 {
		end := c.expectLate(t, plug(t, hostA))
		sh(t, hostA, "ip link delete late")
		awaitEvent(end, verbs.EventDeviceFatal)
	}
	lasting.flows()

	// A container that has mounted the folder holds on to it like this.
	folder := rig.Must(os.Open(filepath.Dir(c.Socket)))(t)
	defer folder.Close()
	c.Socket = fmt.Sprintf("/proc/self/fd/%d/rxed.sock", folder.Fd())
	for _, script := range []string{"systemctl restart rxed", "systemctl stop rxed; systemctl start rxed", "systemctl kill --signal KILL rxed"} {
		const mainPID = "systemctl show rxed --property MainPID"
		before := c.run(t, mainPID)
		c.run(t, script)
		testhost.Eventually(t, "a new daemon", func() bool {
			now := c.run(t, mainPID+",ActiveState")
			return !strings.Contains(now, before) && strings.Contains(now, "ActiveState=active")
		})
		if allowed := c.devices(t)[0].Allow; len(allowed) != 2 {
			t.Errorf("%s: %v is allowed, which is not what the reload gave", script, allowed)
		}
		from, to := connect(t, far, c.node, rig.Options{})
		rig.Everything(from, to, 5000)
	}
	if log := c.run(t, "journalctl -u rxed"); !strings.Contains(log, "dropped capabilities") || strings.Contains(log, "UDP link") {
		t.Error("rxed did not keep to XDP")
	}
}
