package main

import (
	"fmt"
	"slices"
)

// A metric names a number that a trial gives.
type metric string

const (
	gbps      metric = "Gb/s"
	mpps      metric = "M/s"
	latency   metric = "µs"
	cores     metric = "cores"
	perACK    metric = "messages per ACK"
	dropped   metric = "% dropped"
	fairness  metric = "Jain index"
	perQP     metric = "KiB per QP"
	idleShare metric = "% of a core"
	longest   metric = "ms at worst"
	toFail    metric = "s until all fail"
)

// A reading is what one sample of a trial has given.
type reading map[metric]float64

// A key names a trial within its section: a row and a column of its table.
type key struct {
	Work string `json:"work"`
	Peer string `json:"peer"`
}

// A figure holds the samples of a trial, or else why there are none.
type figure struct {
	key
	Samples map[metric][]float64 `json:"samples,omitempty"`
	Missing string               `json:"missing,omitempty"`
}

// add takes a sample. One failure voids the figure, since a median of the rest would hide it.
func (f *figure) add(r reading, err error) {
	if err != nil {
		f.Samples, f.Missing = nil, err.Error()
		return
	}
	if f.Samples == nil {
		f.Samples = map[metric][]float64{}
	}
	for m, value := range r {
		f.Samples[m] = append(f.Samples[m], value)
	}
}

// A record is one run of one section.
type record struct {
	Machine string   `json:"machine"`
	Date    string   `json:"date"`
	Rounds  int      `json:"rounds"`
	Seconds float64  `json:"seconds"` // Of a sample.
	Figures []figure `json:"figures"`
}

func (r record) figure(k key) figure {
	if i := slices.IndexFunc(r.Figures, func(f figure) bool { return f.key == k }); i >= 0 {
		return r.Figures[i]
	}
	return figure{key: k}
}

// median returns a trial's median, and false if there is none.
func (r record) median(k key, m metric) (float64, bool) {
	samples := r.figure(k).Samples[m]
	if len(samples) == 0 {
		return 0, false
	}
	return median(samples), true
}

// results holds the latest record of each section, by name.
type results map[string]record

// missing returns an error if any trial has failed.
func (rs results) missing() error {
	n := 0
	for _, r := range rs {
		for _, f := range r.Figures {
			if f.Missing != "" {
				n++
			}
		}
	}
	if n > 0 {
		return fmt.Errorf("figures missing: %d; the reasons are under the tables", n)
	}
	return nil
}

func median(samples []float64) float64 {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	return (sorted[(n-1)/2] + sorted[n/2]) / 2
}

// jain returns Jain's fairness index: 1 if all shares are equal, and 1/n if one takes all.
func jain(shares []float64) float64 {
	var sum, squares float64
	for _, s := range shares {
		sum, squares = sum+s, squares+s*s
	}
	if squares == 0 {
		return 0
	}
	return sum * sum / squares / float64(len(shares))
}
