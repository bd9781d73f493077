package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
)

// number matches a decimal figure, and neither "inf" nor "nan".
const number = `(\d+(?:\.\d+)?)`

var (
	ucxRow      = regexp.MustCompile(`(?m)^iterations,50.0_percentile_lat,avg_lat,overall_lat,.*\n\s*\d+,` + number + `,[\d.]+,` + number + `,`)
	sockperfP50 = regexp.MustCompile(`percentile 50.000 = +` + number)
	perftestBW  = regexp.MustCompile(`BW average\[Gb/sec\]\s+MsgRate\[Mpps\]\s+(\d+)\s+\d+\s+[\d.]+\s+[\d.]+\s+` + number)
	perftestLat = regexp.MustCompile(`t_max\[usec\]\s+t_typical\[usec\].*\s+\d+\s+\d+\s+[\d.]+\s+[\d.]+\s+` + number)
	goBenchmark = regexp.MustCompile(`(?m)^Benchmark\S+\s+\d+\s+` + number + ` ns/op`)
	nftCounters = regexp.MustCompile(`packets (\d+) bytes \d+ accept\s.*packets (\d+) bytes \d+ drop`)
)

// find returns the numbers that the groups of a pattern match.
func find(pattern *regexp.Regexp, output string) (numbers []float64, err error) {
	match := pattern.FindStringSubmatch(output)
	if match == nil {
		return nil, noFigure(output)
	}
	for _, group := range match[1:] {
		n, err := strconv.ParseFloat(group, 64)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, n)
	}
	return numbers, nil
}

func noFigure(output string) error {
	return fmt.Errorf("no figure in the output, which ends with %q", lastLine(output))
}

// parseJSON reads the output of rxeperf and of wirelimit.
func parseJSON(output string) (reading, error) {
	var r struct {
		Gbps, Mpps float64
		P50        float64 `json:"p50_us"`
	}
	switch err := json.Unmarshal([]byte(output), &r); {
	case err == nil && r.P50 > 0:
		return reading{latency: r.P50}, nil
	case err == nil && r.Mpps > 0:
		return reading{gbps: r.Gbps, mpps: r.Mpps}, nil
	}
	return nil, noFigure(output)
}

// parseUCX reads the median time of a message in a latency test, and else the mean.
func parseUCX(output string, size int, isLatency bool) (reading, error) {
	micros, err := find(ucxRow, output)
	switch {
	case err != nil:
		return nil, err
	case isLatency:
		return reading{latency: micros[0]}, nil
	}
	return rates(1e6/micros[1], size), nil
}

// parseIperf reads the receiver's rate.
func parseIperf(output string, size int) (reading, error) {
	var r struct {
		Error string
		End   struct {
			Received struct {
				Bits float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	switch err := json.Unmarshal([]byte(output), &r); {
	case r.Error != "":
		return nil, fmt.Errorf("iperf3 failed: %s", r.Error)
	case err != nil || r.End.Received.Bits <= 0:
		return nil, noFigure(output)
	}
	return rates(r.End.Received.Bits/8/float64(size), size), nil
}

func parseSockperf(output string) (reading, error) {
	micros, err := find(sockperfP50, output)
	if err != nil {
		return nil, err
	}
	return reading{latency: micros[0]}, nil
}

// parsePerftest takes bandwidth from the message rate, which has more digits.
func parsePerftest(output string) (reading, error) {
	if micros, err := find(perftestLat, output); err == nil {
		return reading{latency: micros[0]}, nil
	}
	row, err := find(perftestBW, output)
	if err != nil {
		return nil, err
	}
	return rates(row[1]*1e6, int(row[0])), nil
}

func parseGoBenchmark(output string, size int) (reading, error) {
	nanos, err := find(goBenchmark, output)
	if err != nil {
		return nil, err
	}
	return rates(1e9/nanos[0], size), nil
}

// parseDropped returns the percentage of frames that the counters of a rule set show as dropped.
func parseDropped(ruleset string) (float64, error) {
	frames, err := find(nftCounters, ruleset)
	if err != nil {
		return 0, err
	}
	return 100 * frames[1] / (frames[0] + frames[1]), nil
}
