package ops

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

const metricsAddress = "127.0.0.1:9479"

// get fetches a page from the daemon's HTTP server, inside its host.
func (n *node) get(t *testing.T, path string) (status int, body string) {
	t.Helper()
	dial := func(_ context.Context, network, address string) (conn net.Conn, err error) {
		err = n.Host.Host.Do(func() error {
			conn, err = net.Dial(network, address)
			return err
		})
		return conn, err
	}
	client := http.Client{Timeout: testhost.Patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response := rig.Must(client.Get("http://" + metricsAddress + path))(t)
	defer response.Body.Close()
	return response.StatusCode, string(rig.Must(io.ReadAll(response.Body))(t))
}

func (n *node) expectPage(t *testing.T, path string, want int, words ...string) string {
	t.Helper()
	status, body := n.get(t, path)
	if status != want {
		t.Fatalf("%s: status %d, want %d: %s", path, status, want, body)
	}
	rig.Mentions(t, body, words...)
	return body
}

func TestMetricsAndHealth(t *testing.T) {
	hostA, hostB := testhost.Pair(t, jumbo)
	a, b := startNode(t, hostA, "--metrics", metricsAddress), startNode(t, hostB)
	if listening := sh(t, hostB, "ss -Hltn"); listening != "" {
		t.Errorf("a daemon that was not asked to listens at %s", listening)
	}
	from, to := connect(t, a, b, rig.Options{})
	rig.Reads(from, to, 1, 2, 3)

	page := a.expectPage(t, "/metrics", http.StatusOK,
		`rxed_sent_pkts_total{device="rxed0"} `+fmt.Sprintln(a.Stats(t).Counters["sent_pkts"]),
		`rxed_in_use{device="rxed0",resource="qps"} 1`, `rxed_port_up{device="rxed0"} 1`, `rxed_path_mtu_bytes{device="rxed0"} 4096`,
		`interface="eth0"`, "rxed_build_info", "process_open_fds", "go_goroutines")
	for name := range a.Stats(t).Counters {
		rig.Mentions(t, page, "# TYPE rxed_"+name+"_total counter")
	}
	a.expectPage(t, "/healthz", http.StatusOK, "ok")
	a.expectPage(t, "/debug/pprof/", http.StatusNotFound)
	refused(t, newNode(t, hostA).start(t, program(t, "rxed", "--loopback", "--metrics", metricsAddress)), "address already in use", "--metrics")

	sh(t, hostB, "ip link set eth0 down")
	awaitEvent(from, verbs.EventPortError)
	a.expectPage(t, "/healthz", http.StatusServiceUnavailable, "rxed0", "eth0 is down")
	a.expectPage(t, "/metrics", http.StatusOK, `rxed_port_up{device="rxed0"} 0`)
	if status := a.rxed.Stop(t); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestProfilesAreServedIfAskedFor(t *testing.T) {
	n := newNode(t, testhost.NewHost(t)).serve(t, program(t, "rxed", "--loopback", "--metrics", metricsAddress, "--pprof"))
	n.expectPage(t, "/debug/pprof/goroutine?debug=1", http.StatusOK, "internal/nic")
}

// A topView is the output of "rxe top --json".
type topView struct {
	Processes []struct {
		PID, QPs int
		rates
	}
	QPs []struct {
		QPN ib.QPN
		rates
	}
}

type rates struct {
	SentGbps        float64 `json:"sent_gbps"`
	ReceivedGbps    float64 `json:"rcvd_gbps"`
	SentPackets     float64 `json:"sent_pps"`
	ReceivedPackets float64 `json:"rcvd_pps"`
	Resent          float64 `json:"resent_pps"`
}

func TestTopShowsWhoIsBusy(t *testing.T) {
	n := newNode(t, testhost.Local).serve(t, program(t, "rxed", "--loopback"))
	idle := rig.NewEnd(t, n.Open(t), rig.Options{})
	busy := streamBetween(t, n, n)

	var view topView
	testhost.Eventually(t, "an interval with traffic both ways", func() bool {
		view = parse[topView](t, n.rxe(t, "top", "--json", "-i", "200ms"))
		return view.QPs[1].SentGbps > 0 && view.QPs[1].ReceivedPackets > 0
	})
	if last := view.QPs[2]; last.QPN != idle.QP.QPN() || last.rates != (rates{}) {
		t.Errorf("the last QP is %+v, want the idle one", last)
	}
	if p := view.Processes[0]; p.PID != os.Getpid() || p.QPs != 3 || p.SentGbps != view.QPs[0].SentGbps+view.QPs[1].SentGbps {
		t.Errorf("the process is %+v, and its QPs are %+v", p, view.QPs)
	}

	text := n.rxe(t, "top", "-n", "3", "-i", "10ms")
	rig.Mentions(t, text, "ops.test", fmt.Sprint(uint32(busy.from.QP.QPN())), "RTS")
	if strings.Count(text, "COMMAND") != 3 || strings.Contains(text, "\x1b") {
		t.Errorf("want three plain updates, got:\n%s", text)
	}
	refused(t, n.start(t, program(t, "rxe", "top", "-i", "0")), "--interval")

	testhost.NeedTool(t, "script")
	onTerminal := "stty rows 4; " + strings.Join(program(t, "rxe", "top", "-n", "2", "-i", "10ms"), " ")
	text = n.start(t, []string{"script", "-qec", onTerminal, os.DevNull}).Success(t)
	if strings.Count(text, "\x1b[H") != 2 || strings.Count(text, "\n") != 6 {
		t.Errorf("want two screens of three lines, got %q", text)
	}
}
