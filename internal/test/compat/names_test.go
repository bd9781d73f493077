//go:build compat

package compat

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// compare observes both builds in the same way, and requires today's to show all that the release does.
func compare(t *testing.T, observe func(*testing.T, build, Surface)) {
	t.Helper()
	before, after := Surface{}, Surface{}
	if !t.Run("release", func(t *testing.T) { observe(t, release, before) }) ||
		!t.Run("today", func(t *testing.T) { observe(t, today, after) }) {
		return
	}
	if len(before) == 0 {
		t.Fatal("the release shows nothing")
	}
	for _, line := range Breaks(before, after) {
		t.Error(line)
	}
	t.Logf("the release shows %d things, and today's build %d", len(before), len(after))
}

func (b build) commands(t *testing.T, program string) (commands []Command) {
	t.Helper()
	text := testhost.Local.StartCmd(t, b.command([]string{"COMPAT_DESCRIBE=1"}, program)).Success(t)
	rig.Check(t, json.Unmarshal([]byte(text), &commands))
	return commands
}

func TestCommandsAndFlags(t *testing.T) {
	compare(t, func(t *testing.T, b build, s Surface) {
		for _, program := range rig.Must(filepath.Glob(b.path("bin", "rxe*")))(t) {
			s.AddCommands(b.commands(t, filepath.Base(program)))
		}
	})
}

func TestDropInLibraries(t *testing.T) {
	compare(t, func(t *testing.T, b build, s Surface) {
		for _, library := range rig.Must(filepath.Glob(b.path("bin", "lib", "lib*")))(t) {
			rig.Check(t, s.AddLibrary(library))
		}
	})
}

// The clients' RXED_SOCKET is not here, since every test names the daemon by it.
func TestVariables(t *testing.T) {
	compare(t, func(t *testing.T, b build, s Surface) {
		h := testhost.NewHost(t)
		if b.refuses(t, h, "RXED_NO_SUCH_FLAG") {
			t.Fatal("rxed does not start with RXED_LOOPBACK and RXED_SOCKET for flags")
		}
		for _, f := range b.commands(t, "rxed")[0].Flags {
			variable := "RXED_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
			if b.refuses(t, h, variable) {
				s.Add("variable of rxed:", variable)
			}
		}
		n := b.serve(t, h, onLoopback)
		for line := range strings.Lines(h.StartCmd(t, b.command(nil, "rxe", "--socket", n.socket, "run", "env")).Success(t)) {
			variable, _, _ := strings.Cut(line, "=")
			s.Add("variable that rxe run sets:", variable)
		}
	})
}

// refuses reports whether a value that suits no flag keeps rxed from starting, which shows that it reads the variable.
func (b build) refuses(t *testing.T, h testhost.Host, variable string) bool {
	t.Helper()
	rxed := h.StartCmd(t, b.command([]string{"RXED_LOOPBACK=true", "RXED_SOCKET=" + rig.SocketPath(t), variable + "=/dev/null/x"}, "rxed"))
	testhost.Eventually(t, "rxed to start or fail", func() bool { return rxed.Exited() || ready.MatchString(rxed.Output()) })
	return rxed.Exited()
}

// The counters are fields of rxe stats.
func TestJSONAndCounters(t *testing.T) {
	compare(t, func(t *testing.T, b build, s Surface) {
		h, _ := testhost.Pair(t, netlab.Wire{})
		n := b.serve(t, h, onEthernet)
		for _, test := range []string{"write-bw", "send-lat"} {
			rig.Check(t, s.AddJSON("rxeperf "+test, rxeperf(t, b, n, n, test+" -n 10 --verify --json")))
		}
		n.addListings(t, s, b)
		for _, program := range []string{"rxe", "rxeperf"} {
			s.AddOptionalFields(rig.Must(os.ReadFile(b.path("bin", program)))(t))
		}
		rig.Check(t, s.AddJSON("rxe stats on loopback", b.serve(t, h, onLoopback).rxe(t, "stats", "--json")))

		// Findings depend on the host, but a missing interface always has a remedy.
		for _, name := range []string{netlab.Iface, "missing0"} {
			doctor := n.start(t, b, "rxe", "doctor", "--json", "--iface", name)
			doctor.Wait(t)
			rig.Check(t, s.AddJSON("rxe doctor", doctor.Stdout()))
		}
	})
}

// An upgrade leaves programs of both versions on a host for a while.
func TestReleasedRxeOnTodaysDaemon(t *testing.T) {
	compare(t, func(t *testing.T, b build, s Surface) {
		h, _ := testhost.Pair(t, netlab.Wire{})
		b.serve(t, h, onEthernet).addListings(t, s, release)
	})
}

// addListings records what a build's rxe shows while the node has connected QPs, and after one has failed.
func (n node) addListings(t *testing.T, s Surface, b build) {
	t.Helper()
	rxe := func(args ...string) string { return n.start(t, b, "rxe", args...).Success(t) }
	holder := n.start(t, b, "client", "verbs", "hold", "-")
	qpn := holder.WaitFor(t, `holding QP (\d+)\n`)[1]
	list := func(args ...string) {
		rig.Check(t, s.AddJSON("rxe "+args[0], rxe(append(args, "--json")...)))
	}
	list("devices")
	list("stats")
	list("top", "--interval", "10ms")
	list("qps")
	rxe("fault", "--fail-qp", qpn)
	holder.WaitFor(t, "has failed")
	list("qps")
}

func TestMetrics(t *testing.T) {
	compare(t, func(t *testing.T, b build, s Surface) {
		const address = "127.0.0.1:9479"
		h, _ := testhost.Pair(t, netlab.Wire{})
		b.serve(t, h, onEthernet, "--metrics", address)
		inHost := func(ctx context.Context, network, address string) (conn net.Conn, err error) {
			err = h.Host.Do(func() error {
				conn, err = new(net.Dialer).DialContext(ctx, network, address)
				return err
			})
			return conn, err
		}
		client := http.Client{Transport: &http.Transport{DialContext: inHost, DisableKeepAlives: true}, Timeout: patience}
		for _, page := range []string{"/metrics", "/healthz"} {
			response := rig.Must(client.Get("http://" + address + page))(t)
			s["status of "+page] = fmt.Sprint(response.StatusCode)
			if page == "/metrics" {
				rig.Check(t, s.AddMetrics(response.Body))
			}
			rig.Check(t, response.Body.Close())
		}
	})
}
