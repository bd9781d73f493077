package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/bench"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func TestBadFlagsAreRefusedInOneLine(t *testing.T) {
	t.Setenv("RXED_SOCKET", filepath.Join(t.TempDir(), "none"))
	for line, want := range map[string]string{
		"fly-bw -s 1":                      "name a test",
		"send-bw --colour":                 "unknown flag",
		"send-bw one two":                  "at most 1",
		"send-bw -s 0":                     "-s is 0",
		"send-bw -s 3000000000":            "-s is 3000000000",
		"send-bw -s 3G":                    "-s is 3221225472",
		"send-bw -D 10us":                  "-D is 1e-05",
		"send-bw -m 3K":                    "-m is 3072",
		"send-bw -u 040":                   "-u is 40",
		"send-bw -n 10k":                   "no unit",
		"send-bw -s 64K -D 1s":             "none",
		"send-bw -n 0":                     "-n is 0",
		"send-bw -D 0":                     "-D is 0",
		"send-bw -D NaN":                   "-D is NaN",
		"send-bw -D 1 -n 5":                "-n and -D",
		"send-bw -a -s 5":                  "-a and -s",
		"send-bw -m 1000":                  "-m is 1000",
		"send-bw -q 0":                     "-q is 0",
		"send-bw -u 32":                    "-u is 32",
		"send-bw -p 0":                     "-p is 0",
		"send-bw -c DC":                    "RC, UC, UD, XRC",
		"send-bw --embedded none -d rxed0": "uses no daemon",
		"write-bw -c UD":                   "UD can only send",
		"read-bw -c uc":                    "UC has no READ",
		"atomic-lat -c UC":                 "UC has no READ",
		"atomic-bw -s 16":                  "always 8 bytes",
		"atomic-bw -A XOR":                 "FETCH_AND_ADD",
		"send-lat -b":                      "-b is for bandwidth",
		"send-lat -q 2":                    "--idle-qps",
		"write-lat -e":                     "no events",
		"send-bw -R -m 1024":               "leave out -m",
		"send-bw -R -u 0":                  "cannot be off",
		"send-bw":                          "none",
	} {
		cmd := command()
		cmd.SetArgs(strings.Fields(line))
		if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %q", line, err, want)
		}
	}
}

func TestColumns(t *testing.T) {
	bandwidth := bench.Result{Test: bench.SendBandwidth, Bytes: 64, Iterations: 7, Bandwidth: bench.Bandwidth{Gbps: 8.388608, PeakGbps: 16.777216, Mpps: 1.5}}
	latency := bench.Result{Test: bench.SendLatency, Bytes: 2, Iterations: 7, Latency: bench.Latency{Min: 1, Max: 2, P50: 3, Mean: 4, StdDev: 5, P99: 6, P999: 7}}
	for _, tc := range []struct {
		result      bench.Result
		gigabits    bool
		header, row string
	}{
		{bandwidth, false, "#bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]", "64 7 2000.00 1000.00 1.500000"},
		{bandwidth, true, "#bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]", "64 7 16.78 8.39 1.500000"},
		{latency, false, "#bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] " +
			"99% percentile[usec] 99.9% percentile[usec]", "2 7 1.00 2.00 3.00 4.00 5.00 6.00 7.00"},
	} {
		var out strings.Builder
		p := printer{options: &options{gigabits: tc.gigabits}, out: &out, notes: io.Discard}
		p.result(tc.result)
		p.result(tc.result)
		if got, want := strings.Join(strings.Fields(out.String()), " "), tc.header+" "+tc.row+" "+tc.row; got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

// A site is a host, and the flags that give rxeperf a device there.
type site struct {
	testhost.Host
	device []string
}

func withDaemon(t *testing.T, h testhost.Host) (site, *testhost.Process) {
	dir, err := os.MkdirTemp("", "rxeperf")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	s := site{h, []string{"--socket", filepath.Join(dir, "socket")}}
	daemon := h.Start(t, testhost.Build(t, "cmd/rxed"), append(s.device, "--iface", netlab.Iface)...)
	daemon.WaitFor(t, "ready")
	return s, daemon
}

func (s site) start(t *testing.T, line string) *testhost.Process {
	return s.Start(t, testhost.Build(t, "cmd/rxeperf"), slices.Concat(strings.Fields(line), s.device)...)
}

func startBoth(t *testing.T, a, b site, line string) (server, client *testhost.Process) {
	return a.start(t, line), b.start(t, line+" "+a.IPv4.String())
}

func expectFigures(t *testing.T, p *testhost.Process, test string, keys ...string) {
	t.Helper()
	var object map[string]json.RawMessage
	if err := json.Unmarshal([]byte(p.Success(t)), &object); err != nil || string(object["test"]) != `"`+test+`"` {
		t.Fatalf("%v in %s", err, p.Stdout())
	}
	for _, key := range append(keys, "bytes", "iterations") {
		var figure float64
		if err := json.Unmarshal(object[key], &figure); err != nil || figure <= 0 {
			t.Errorf("no %s in %s", key, p.Stdout())
		}
	}
}

func expectFailure(t *testing.T, p *testhost.Process, reason string) {
	t.Helper()
	status := p.Wait(t)
	_, last, _ := strings.Cut(p.Output(), "rxeperf: ")
	if status != 1 || !strings.Contains(last, reason) || strings.Count(last, "\n") != 1 {
		t.Errorf("want status 1 and one line with %q; got %d after:\n%s", reason, status, p.Output())
	}
}

func TestThroughDaemons(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	hostA, hostB := testhost.Pair(t, netlab.Wire{MTU: 1500})
	a, _ := withDaemon(t, hostA)
	b, daemon := withDaemon(t, hostB)

	for _, test := range bench.Tests() {
		name := string(test)
		t.Run(name, func(t *testing.T) {
			keys := []string{"gbps", "mpps"}
			if test.IsLatency() {
				keys = []string{"p50_us", "p99_us", "max_us"}
			}
			server, client := startBoth(t, a, b, name+" -n 20 --verify --json -u 18")
			expectFigures(t, client, name, keys...)
			expectFigures(t, server, name, keys...)
		})
	}
	t.Run("connection manager", func(t *testing.T) {
		server, client := startBoth(t, a, b, "send-bw -R -q 2 -n 20 --verify --json -u 18")
		expectFigures(t, client, "send-bw", "gbps")
		server.Success(t)
	})
	t.Run("IPv6 and registered memory", func(t *testing.T) {
		const line = "write-lat -n 20 -s 5000 --registered --verify --json -u 18 -p 4000 "
		server := a.start(t, line)
		expectFigures(t, b.start(t, line+a.IPv6.String()), "write-lat", "p50_us")
		server.Success(t)
	})
	t.Run("MTU above the link's", func(t *testing.T) {
		server, client := a.start(t, "send-bw -m 4096"), b.start(t, "send-bw "+a.IPv4.String())
		expectFailure(t, server, "carries 1024 at most")
		expectFailure(t, client, "carries 1024 at most")
	})
	t.Run("interrupted while waiting", func(t *testing.T) {
		server := a.start(t, "send-bw")
		server.WaitFor(t, "Waiting")
		server.Signal(t, syscall.SIGINT)
		expectFailure(t, server, "interrupt")
	})
	t.Run("interrupted while running", func(t *testing.T) {
		server, client := startBoth(t, a, b, "send-lat -D 600 -u 18")
		client.WaitFor(t, `send-lat, 2 bytes: \d+ messages after`)
		client.Signal(t, syscall.SIGINT)
		expectFailure(t, client, "interrupt")
		expectFailure(t, server, "the client stopped: interrupt")
	})
	t.Run("server killed", func(t *testing.T) {
		server, client := startBoth(t, a, b, "write-bw -D 600 -u 0")
		client.WaitFor(t, "messages after")
		server.Signal(t, syscall.SIGKILL)
		expectFailure(t, client, "the server has gone")
	})
	t.Run("daemon stopped", func(t *testing.T) {
		server, client := startBoth(t, a, b, "read-bw -D 600 -u 18")
		client.WaitFor(t, "messages after")
		daemon.Stop(t)
		expectFailure(t, client, "rxed has stopped")
		expectFailure(t, server, "the client stopped")
	})
}

func TestEmbedded(t *testing.T) {
	a, b := testhost.Pair(t, netlab.Wire{MTU: 4200})
	device := []string{"--embedded", netlab.Iface}
	server, client := startBoth(t, site{a, device}, site{b, device}, "read-bw -n 20 --verify --json -u 18")
	expectFigures(t, client, "read-bw", "gbps")
	server.Success(t)
}
