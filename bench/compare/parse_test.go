package main

import (
	"math"
	"strings"
	"testing"
)

const (
	ucxOutput = `iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr
 6000,17.584,19.000,20.000,3289.47,3125.00,52631,50000
`
	iperfOutput    = `{"end": {"sum_sent": {"bits_per_second": 9e9}, "sum_received": {"bits_per_second": 8e9}}}`
	sockperfOutput = `sockperf: ---> percentile 75.000 =    7.814
sockperf: ---> percentile 50.000 =    7.659
sockperf: ---> percentile 25.000 =    7.559
`
	perftestBWOutput = ` #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 65536      100              0.00               2.10   		   0.004000
-----
`
	perftestLatOutput = ` #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec] 
 64      100          10.01          3029.50      12.73    	       40.96       	208.92 		3029.50
`
	benchmarkOutput = "goos: linux\nBenchmarkWrite/64 \t 1000000\t       250.0 ns/op\t 256.00 MB/s\nPASS\n"
	rulesetOutput   = `		udp dport 4791 numgen random mod 10000 >= 500 counter packets 950 bytes 3900000 accept
		udp dport 4791 counter packets 50 bytes 200000 drop
`
)

func expectReading(t *testing.T, got, want reading) {
	t.Helper()
	for m, value := range want {
		if !(math.Abs(got[m]-value) <= 1e-9*value) || len(got) != len(want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestParsers(t *testing.T) {
	for name, tc := range map[string]struct {
		parse  parser
		output string
		want   reading
	}{
		"rxeperf bandwidth":  {parseJSON, `{"test":"write-bw","gbps":5.5,"peak_gbps":7,"mpps":0.01}`, reading{gbps: 5.5, mpps: 0.01}},
		"rxeperf latency":    {parseJSON, `{"min_us":1,"p50_us":3.5,"p99_us":9}`, reading{latency: 3.5}},
		"UCX bandwidth":      {func(s string) (reading, error) { return parseUCX(s, 1000, false) }, ucxOutput, reading{mpps: 0.05, gbps: 0.4}},
		"UCX latency":        {func(s string) (reading, error) { return parseUCX(s, 1000, true) }, ucxOutput, reading{latency: 17.584}},
		"iperf3":             {func(s string) (reading, error) { return parseIperf(s, 1000) }, iperfOutput, reading{gbps: 8, mpps: 1}},
		"sockperf":           {parseSockperf, sockperfOutput, reading{latency: 7.659}},
		"perftest bandwidth": {parsePerftest, perftestBWOutput, reading{mpps: 0.004, gbps: 2.097152}},
		"perftest latency":   {parsePerftest, perftestLatOutput, reading{latency: 12.73}},
		"Go benchmark":       {func(s string) (reading, error) { return parseGoBenchmark(s, 64) }, benchmarkOutput, reading{mpps: 4, gbps: 2.048}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := tc.parse(tc.output)
			if err != nil {
				t.Fatal(err)
			}
			expectReading(t, got, tc.want)
			for _, broken := range []string{"", "{}", "Couldn't connect", tc.output[:len(tc.output)/3]} {
				if got, err := tc.parse(broken); err == nil {
					t.Errorf("%q gave %v", broken, got)
				}
			}
		})
	}
}

func TestIperfReportsItsErrorInJSON(t *testing.T) {
	if _, err := parseIperf(`{"end": {}, "error": "unable to connect"}`, 1); err == nil || !strings.Contains(err.Error(), "unable to connect") {
		t.Errorf("got %v", err)
	}
}

func TestDroppedShare(t *testing.T) {
	if percent, err := parseDropped(rulesetOutput); percent != 5 || err != nil {
		t.Errorf("got %v, %v; want 5", percent, err)
	}
}
