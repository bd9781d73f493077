package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// A rig is both ends of a run on the in-memory link, indexed by role.
type rig struct {
	ends    [2]*end
	conns   [2]net.Conn
	ctx     [2]context.Context
	results [2][]Result
	errs    [2]error
}

func newRig(t *testing.T, c Config) *rig {
	t.Helper()
	a, b, err := embedded.Pair()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), testhost.Patience)
	t.Cleanup(func() { cancel(); a.Close(); b.Close() })
	r := &rig{ctx: [2]context.Context{ctx, ctx}}
	r.conns[client], r.conns[server] = net.Pipe()
	for i, dev := range []*verbs.Device{a, b} {
		keep := func(result Result) { r.results[i] = append(r.results[i], result) }
		r.ends[i] = &end{Config: c, role: role(i), dev: dev, out: Output{Result: keep}}
	}
	return r
}

func (r *rig) run() {
	served := make(chan error)
	go func() { served <- r.ends[server].run(r.ctx[server], r.conns[server]) }()
	r.errs[client] = r.ends[client].run(r.ctx[client], r.conns[client])
	r.errs[server] = <-served
}

// succeed runs both ends, and returns the results that they must agree on.
func (r *rig) succeed(t *testing.T) []Result {
	t.Helper()
	r.run()
	if err := errors.Join(r.errs[:]...); err != nil {
		t.Fatal(err)
	}
	if len(r.results[client]) == 0 || !reflect.DeepEqual(r.results[client], r.results[server]) {
		t.Fatalf("the client has %+v and the server %+v", r.results[client], r.results[server])
	}
	for _, result := range r.results[client] {
		expectSane(t, result)
	}
	return r.results[client]
}

// fail runs both ends, and requires each to give the reason in one line.
func (r *rig) fail(t *testing.T, reason string) {
	t.Helper()
	r.run()
	for i, err := range r.errs {
		if err == nil || !strings.Contains(err.Error(), reason) || strings.Contains(err.Error(), "\n") {
			t.Errorf("the %v returned %v, want one line with %q", role(i), err, reason)
		}
	}
}

func expectSane(t *testing.T, r Result) {
	t.Helper()
	if r.Test.IsLatency() {
		if l := r.Latency; r.Bandwidth != (Bandwidth{}) || l.Min <= 0 || !slices.IsSorted([]float64{l.Min, l.P50, l.P99, l.P999, l.Max}) {
			t.Errorf("latency %+v, bandwidth %+v", l, r.Bandwidth)
		}
	} else if b := r.Bandwidth; r.Latency != (Latency{}) || b.Gbps <= 0 || b.PeakGbps < b.Gbps || math.Abs(b.Mpps*float64(r.Bytes)*8e-3/b.Gbps-1) > 1e-9 {
		t.Errorf("bandwidth %+v of %d bytes, latency %+v", b, r.Bytes, r.Latency)
	}
}

func short(test Test) Config {
	c := Defaults(test)
	c.Timeout = 18 // A busy machine must not use up the retries.
	c.Iterations = 150
	if !c.atomic() {
		c.Size = 100
	}
	return c
}

// variants are the flags. Each is tried on every test that takes it, with and without --verify.
var variants = map[string]func(*Config){
	"plain":      func(*Config) {},
	"one byte":   func(c *Config) { c.Size = 1 },
	"packets":    func(c *Config) { c.Size, c.MTU, c.Iterations = 9001, 1024, 20 },
	"duration":   func(c *Config) { c.Duration = 10 * time.Millisecond },
	"both ways":  func(c *Config) { c.Bidirectional = true },
	"both timed": func(c *Config) { c.Bidirectional, c.QPs, c.Duration = true, 3, 10*time.Millisecond },
	"QPs":        func(c *Config) { c.QPs, c.SendDepth, c.SignalEvery, c.PostList = 5, 7, 3, 2 },
	"shallow":    func(c *Config) { c.SendDepth, c.RecvDepth, c.Reads, c.Iterations = 1, 1, 1, 20 },
	"idle QPs":   func(c *Config) { c.IdleQPs = 10 },
	"events":     func(c *Config) { c.Events = true },
	"registered": func(c *Config) { c.Registered, c.Inline = true, 0 },
	"swap":       func(c *Config) { c.Atomic = CompareSwap },
	"UC":         func(c *Config) { c.Connection = UC },
	"UD":         func(c *Config) { c.Connection = UD },
	"UD QPs":     func(c *Config) { c.Connection, c.QPs, c.Bidirectional = UD, 2, true },
	"XRC":        func(c *Config) { c.Connection = XRC },
	"XRC QPs":    func(c *Config) { c.Connection, c.QPs, c.Bidirectional = XRC, 3, true },
	"CM":         func(c *Config) { c.Managed = true },
	"CM QPs":     func(c *Config) { c.Managed, c.QPs, c.IdleQPs, c.Bidirectional = true, 3, 2, true },
	"CM UC":      func(c *Config) { c.Managed, c.Connection = true, UC },
	"CM UD":      func(c *Config) { c.Managed, c.Connection, c.IdleQPs = true, UD, 1 },
	"CM XRC":     func(c *Config) { c.Managed, c.Connection, c.IdleQPs = true, XRC, 1 },
}

func TestEveryTestWithEveryFlag(t *testing.T) {
	for _, test := range Tests() {
		for name, change := range variants {
			for _, verify := range []bool{false, true} {
				c := short(test)
				c.Verify = verify
				if change(&c); c.Check() != nil || c.Atomic == CompareSwap && !c.atomic() {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/verify=%v", test, name, verify), func(t *testing.T) {
					r := newRig(t, c).succeed(t)[0]
					want := uint64(c.Iterations * c.QPs)
					if c.Bidirectional {
						want *= 2
					}
					if c.Duration == 0 && r.Iterations != want || r.Test != test || r.Verified != verify {
						t.Errorf("got %+v, want %d iterations", r, want)
					}
				})
			}
		}
	}
}

func TestAllSizes(t *testing.T) {
	for _, tc := range []struct {
		test       Test
		connection Connection
		sizes      int
	}{{WriteLatency, RC, 23}, {SendBandwidth, UD, 12}} {
		c := Defaults(tc.test)
		c.AllSizes, c.Connection, c.Iterations = true, tc.connection, 1
		results := newRig(t, c).succeed(t)
		if last := results[len(results)-1]; len(results) != tc.sizes || last.Bytes != 1<<tc.sizes {
			t.Errorf("%s on %s: %d sizes up to %d", tc.test, tc.connection, len(results), last.Bytes)
		}
	}
}

func TestEachSizeGetsItsOwnManagedConnections(t *testing.T) {
	c := Defaults(WriteBandwidth)
	c.Managed, c.AllSizes, c.Iterations, c.QPs = true, true, 1, 2
	r := newRig(t, c)
	var conns [2]int
	for i, e := range r.ends {
		e.connected = func(s *stage) {
			for _, object := range s.objects {
				if _, ok := object.(*verbs.Conn); ok {
					conns[i]++
				}
			}
		}
	}
	if want := c.QPs * len(r.succeed(t)); conns != [2]int{want, want} {
		t.Errorf("the ends made %v connections, want %d each", conns, want)
	}
}

func TestVerifyReusesSlots(t *testing.T) {
	for _, test := range []Test{SendBandwidth, WriteBandwidth, ReadBandwidth, AtomicBandwidth} {
		c := short(test)
		c.Verify, c.Iterations = true, maxSlots+10
		if r := newRig(t, c).succeed(t)[0]; r.Iterations != maxSlots+10 {
			t.Errorf("%s: %d iterations", test, r.Iterations)
		}
	}
}

func TestManyQPs(t *testing.T) {
	c := short(WriteBandwidth)
	c.QPs, c.SendDepth, c.Iterations, c.Verify = 1000, 2, 5, true
	if r := newRig(t, c).succeed(t)[0]; r.Iterations != 5000 {
		t.Errorf("%d iterations", r.Iterations)
	}
}

func TestVerifyCatchesOneWrongByte(t *testing.T) {
	const victim = 200 // Past the warm-up.
	for _, test := range Tests() {
		for _, connection := range []Connection{RC, UD} {
			c := short(test)
			c.Verify, c.Connection = true, connection
			if c.Check() != nil {
				continue
			}
			t.Run(fmt.Sprintf("%s/%s", test, connection), func(t *testing.T) {
				r := newRig(t, c)
				origin := client
				if c.fetches() {
					origin = server
				}
				r.ends[origin].connected = func(s *stage) {
					s.fill = func(b []byte, l label) {
						if fillPattern(b, l); l.n == victim {
							b[len(b)-1] ^= 0x10
						}
					}
				}
				r.fail(t, fmt.Sprintf("message %d on QP 0", victim))
			})
		}
	}
}

func TestVerifyCatchesStaleData(t *testing.T) {
	c := short(ReadBandwidth)
	c.Verify, c.Iterations = true, maxSlots
	r := newRig(t, c)
	r.ends[server].connected = func(s *stage) {
		s.fill = func(b []byte, l label) {
			if l.n < maxSlots { // Each slot keeps its first message.
				fillPattern(b, l)
			}
		}
	}
	r.fail(t, fmt.Sprintf("of message %d on QP 0", maxSlots))
}

func TestVerifyChecksTheTargetOfAnAtomic(t *testing.T) {
	c := short(AtomicBandwidth)
	c.Verify = true
	r := newRig(t, c)
	r.ends[client].connected = func(s *stage) {
		s.requests[0].Op = verbs.OpRead // It fetches the right value and adds nothing.
	}
	r.fail(t, "in its target")
}

// deafen makes a stage's QP drop what is sent to it.
func deafen(t *testing.T) func(*stage) {
	return func(s *stage) {
		if err := s.lanes[0].qp.Modify(verbs.QPAttr{State: verbs.StateReset}, verbs.AttrState); err != nil {
			t.Error(err)
		}
	}
}

func TestLostDatagramsAreReported(t *testing.T) {
	c := short(SendBandwidth)
	c.Connection, c.QPs, c.Verify = UD, 2, true
	r := newRig(t, c)
	r.ends[server].connected = func(s *stage) { deafen(t)(s); s.lossWait = time.Second }
	if result := r.succeed(t)[0]; result.Lost != 150 || result.Iterations != 300 {
		t.Errorf("%d of %d lost, want 150 of 300", result.Lost, result.Iterations)
	}
}

func TestLossEndsARun(t *testing.T) {
	for _, tc := range []struct {
		test       Test
		connection Connection
		reason     string
	}{
		{SendBandwidth, UC, "all 150 messages were lost"},
		{SendLatency, UD, "message 0 or its answer was lost"},
		{WriteLatency, UC, "message 0 or its answer was lost"},
		{WriteBandwidth, UC, "may have been lost"},
		{WriteBandwidth, RC, verbs.StatusRetryExceeded.Error()},
	} {
		t.Run(fmt.Sprintf("%s/%s", tc.test, tc.connection), func(t *testing.T) {
			c := short(tc.test)
			c.Connection, c.Verify, c.Timeout = tc.connection, true, 8
			r := newRig(t, c)
			hurry := func(s *stage) { s.lossWait = 10 * time.Millisecond }
			r.ends[client].connected = hurry
			r.ends[server].connected = func(s *stage) { deafen(t)(s); hurry(s) }
			r.fail(t, tc.reason)
		})
	}
}

func TestOneEndsSettingsFailBoth(t *testing.T) {
	for reason, change := range map[string]func(*Config){
		"the test is ": func(c *Config) { *c = Defaults(WriteBandwidth) },
		"-s is ":       func(c *Config) { c.Size++ },
		"--verify is ": func(c *Config) { c.Verify = true },
		"-R is ":       func(c *Config) { c.Managed = true },
		"-t is 0":      func(c *Config) { c.SendDepth = 0 },
		"-I is 5000":   func(c *Config) { c.Inline = 5000 },
		"no GID 60":    func(c *Config) { c.GIDIndex = 60 },
	} {
		r := newRig(t, short(SendBandwidth))
		change(&r.ends[server].Config)
		r.fail(t, reason)
	}
}

func TestDatagramAboveTheMTUIsRefused(t *testing.T) {
	c := short(SendBandwidth)
	c.Connection, c.Size, c.MTU = UD, 1025, 1024
	newRig(t, c).fail(t, "a datagram holds the path MTU, 1024")
}

func TestCancellingOneEndStopsBoth(t *testing.T) {
	for _, test := range []Test{SendBandwidth, WriteBandwidth, WriteLatency, ReadLatency} {
		for _, who := range []role{client, server} {
			c := short(test)
			c.Duration = time.Hour
			r := newRig(t, c)
			ctx, cancel := context.WithCancelCause(r.ctx[who])
			r.ctx[who] = ctx
			r.ends[who].connected = func(*stage) {
				time.AfterFunc(30*time.Millisecond, func() { cancel(errors.New("enough")) })
			}
			r.fail(t, "enough")
			cancel(nil)
		}
	}
}

func TestStrangerOnTheStream(t *testing.T) {
	r := newRig(t, short(SendBandwidth))
	go func() { _, _ = io.Copy(io.Discard, r.conns[client]) }()
	go fmt.Fprintln(r.conns[client], "GET / HTTP/1.0")
	if err := r.ends[server].run(t.Context(), r.conns[server]); err == nil || !strings.Contains(err.Error(), "is not rxeperf") {
		t.Errorf("got %v", err)
	}
}

func TestLoopsDoNotAllocate(t *testing.T) {
	if testhost.Race() {
		t.Skip("the race detector allocates")
	}
	for _, test := range Tests() {
		c := short(test)
		c.Iterations, c.SignalEvery, c.PostList = 20_000, 1, 1
		r := newRig(t, c)
		var before, after runtime.MemStats
		r.ends[client].connected = func(*stage) { runtime.ReadMemStats(&before) }
		r.succeed(t)
		runtime.ReadMemStats(&after)
		// The stream and the closing of the stage have their share.
		if n := after.Mallocs - before.Mallocs; n > uint64(c.Iterations)/20 {
			t.Errorf("%s: %d allocations for %d messages", test, n, c.Iterations)
		}
	}
}

func TestHistogramMatchesExactFigures(t *testing.T) {
	var h histogram
	for i := range 100_000 {
		h.add(time.Duration(i+1) * 10)
	}
	got := h.summary()
	for _, pair := range [][2]float64{
		{got.Min, 0.01}, {got.P50, 500}, {got.P99, 990}, {got.P999, 999}, {got.Max, 1000}, {got.Mean, 500}, {got.StdDev, 1000 / math.Sqrt(12)},
	} {
		if math.Abs(pair[0]/pair[1]-1) > 0.004 {
			t.Errorf("got %v, want %v, in %+v", pair[0], pair[1], got)
		}
	}
}

func TestResultJSONHasOnlyWhatWasMeasured(t *testing.T) {
	for want, r := range map[string]Result{
		`{"test":"send-bw","bytes":8,"iterations":9,"verified":true,"gbps":1,"peak_gbps":2,"mpps":3,"lost":4}`: {
			Test: SendBandwidth, Bytes: 8, Iterations: 9, Verified: true, Bandwidth: Bandwidth{1, 2, 3, 4},
		},
		`{"test":"read-bw","bytes":0,"iterations":0,"gbps":0,"peak_gbps":0,"mpps":0}`: {Test: ReadBandwidth},
		`{"test":"read-lat","bytes":2,"iterations":1,"min_us":1,"p50_us":2,"p99_us":3,"p999_us":4,"max_us":5,"avg_us":6,"stdev_us":0}`: {
			Test: ReadLatency, Bytes: 2, Iterations: 1, Latency: Latency{1, 2, 3, 4, 5, 6, 0},
		},
	} {
		if got, err := json.Marshal(r); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
		var back Result
		if err := json.Unmarshal([]byte(want), &back); err != nil || back != r {
			t.Errorf("%s reads back as %+v, %v", want, back, err)
		}
	}
}

func TestResultArithmetic(t *testing.T) {
	tallies := [2]tally{
		client: {Completed: 2e6, Elapsed: time.Second, RoundTrips: Latency{P50: 8}},
		server: {Completed: 1e6, Elapsed: 2 * time.Second},
	}
	result := func(test Test) Result {
		r, err := (&stage{end: &end{Config: Defaults(test)}, size: 1000}).result(tallies)
		if err != nil {
			t.Fatal(err)
		}
		return r
	}
	if r := result(WriteBandwidth); math.Abs(r.Gbps-20) > 1e-9 || r.Mpps != 2.5 {
		t.Errorf("both directions give %+v, want 20 Gb/s and 2.5 Mpps", r.Bandwidth)
	}
	if send, read := result(SendLatency).P50, result(ReadLatency).P50; send != 4 || read != 8 {
		t.Errorf("a round trip of 8 us gives %v for send and %v for read", send, read)
	}
}
