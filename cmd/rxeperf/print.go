package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/rxed/rxed/bench"
)

// The columns are perftest's, whose MB is 2^20 bytes.
const (
	bandwidthHeader = " #bytes     #iterations    BW peak[%[1]s/sec]    BW average[%[1]s/sec]   MsgRate[Mpps]\n"
	bandwidthRow    = " %-10d %-14d %-18.2f %-20.2f %.6f\n"
	latencyHeader   = " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec]\n"
	latencyRow      = " %-7d %-13d %-14.2f %-12.2f %-18.2f %-14.2f %-15.2f %-22.2f %.2f\n"

	mebibytesInGigabit = 1e9 / 8 / (1 << 20)
)

// A printer writes results to out, and all else to notes.
type printer struct {
	*options
	out, notes io.Writer
	started    bool
	err        error // The first failure to write a result.
}

func (p *printer) result(r bench.Result) {
	var err error
	if p.json {
		err = json.NewEncoder(p.out).Encode(r)
	} else {
		header, row := p.columns(r)
		if !p.started {
			row = header + row
		}
		_, err = io.WriteString(p.out, row)
	}
	p.started, p.err = true, cmp.Or(p.err, err)
	if r.Lost > 0 {
		fmt.Fprintf(p.notes, "rxeperf: %d of %d messages were lost and are left out of the rates; a deeper -r may help\n", r.Lost, r.Iterations)
	}
}

func (p *printer) columns(r bench.Result) (header, row string) {
	if r.Test.IsLatency() {
		return latencyHeader, fmt.Sprintf(latencyRow, r.Bytes, r.Iterations, r.Min, r.Max, r.P50, r.Mean, r.StdDev, r.P99, r.P999)
	}
	unit, scale := "MB", mebibytesInGigabit
	if p.gigabits {
		unit, scale = "Gb", 1
	}
	return fmt.Sprintf(bandwidthHeader, unit), fmt.Sprintf(bandwidthRow, r.Bytes, r.Iterations, r.PeakGbps*scale, r.Gbps*scale, r.Mpps)
}

func (p *printer) progress(size int, messages uint64, elapsed time.Duration) {
	left := fmt.Sprintf("%d of %d messages after %v", messages, p.Iterations*p.QPs, elapsed.Round(time.Second))
	if p.Duration > 0 {
		left = fmt.Sprintf("%d messages after %v of %v", messages, elapsed.Round(time.Second), p.Duration)
	}
	fmt.Fprintf(p.notes, "%s, %d bytes: %s\n", p.Test, size, left)
}
