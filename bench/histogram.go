package bench

import (
	"math"
	"math/bits"
	"time"
)

// precision is how many leading bits of a time choose its bucket, which is so at most 0.4% wide.
const precision = 9

// A histogram sums up any number of times in fixed memory.
type histogram struct {
	buckets      [(65 - precision) << (precision - 1)]uint64
	count        uint64
	least, most  time.Duration
	sum, squares float64
}

func (h *histogram) add(d time.Duration) {
	shift := max(0, bits.Len64(uint64(d))-precision)
	h.buckets[shift<<(precision-1)+int(d>>shift)]++
	if h.count++; h.count == 1 {
		h.least = d
	}
	h.least, h.most = min(h.least, d), max(h.most, d)
	h.sum += float64(d)
	h.squares += float64(d) * float64(d)
}

// quantile returns the time that a share of the samples does not exceed.
func (h *histogram) quantile(share float64) time.Duration {
	rank := uint64(math.Ceil(share * float64(h.count)))
	i := 0
	for seen := h.buckets[0]; seen < rank; seen += h.buckets[i] {
		i++
	}
	shift := max(0, i>>(precision-1)-1)
	start := time.Duration(i-shift<<(precision-1)) << shift
	return min(max(start+1<<shift/2, h.least), h.most)
}

func (h *histogram) summary() Latency {
	if h.count == 0 {
		return Latency{}
	}
	n := float64(h.count)
	mean := h.sum / n
	micros := func(d time.Duration) float64 { return float64(d) / 1e3 }
	return Latency{
		Min: micros(h.least), Max: micros(h.most), Mean: mean / 1e3, StdDev: math.Sqrt(max(0, h.squares/n-mean*mean)) / 1e3,
		P50: micros(h.quantile(0.5)), P99: micros(h.quantile(0.99)), P999: micros(h.quantile(0.999)),
	}
}
