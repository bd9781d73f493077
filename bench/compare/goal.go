package main

import "slices"

// A relation says on which side of its bound a goal is met.
type relation string

const (
	atLeast relation = "≥"
	above   relation = ">"
	atMost  relation = "≤"
	below   relation = "<"
)

func (r relation) holds(value, bound float64) bool {
	switch r {
	case atLeast:
		return value >= bound
	case above:
		return value > bound
	case atMost:
		return value <= bound
	default:
		return value < bound
	}
}

// A quantity is a trial's median. If it has a reference, it is the median of their ratios in each
// round, which a machine that changes its pace disturbs less than it does a ratio of medians.
type quantity struct {
	subject, reference key
	metric             metric
}

func ratio(subject, reference key, m metric) quantity { return quantity{subject, reference, m} }
func alone(subject key, m metric) quantity            { return quantity{subject: subject, metric: m} }

func (q quantity) isRatio() bool { return q.reference != key{} }

// value returns false if a figure that it needs is missing.
func (q quantity) value(r record) (float64, bool) {
	if !q.isRatio() {
		return r.median(q.subject, q.metric)
	}
	ratios := q.ratios(r)
	if ratios == nil {
		return 0, false
	}
	return median(ratios), true
}

// ratios returns that of each round, or none if a figure is missing.
func (q quantity) ratios(r record) []float64 {
	subject, reference := r.figure(q.subject).Samples[q.metric], r.figure(q.reference).Samples[q.metric]
	if len(subject) == 0 || len(subject) != len(reference) || slices.Contains(reference, 0) {
		return nil
	}
	ratios := make([]float64, len(subject))
	for round := range ratios {
		ratios[round] = subject[round] / reference[round]
	}
	return ratios
}

// text returns a ratio for people. One is within noise of 1 if over a fifth of the rounds fall on each side.
func (q quantity) text(r record) string {
	ratios := slices.Sorted(slices.Values(q.ratios(r)))
	switch n := len(ratios); {
	case n == 0:
		return ""
	case n > 1 && ratios[n/5] <= 1 && ratios[n-1-n/5] >= 1:
		return "level, within noise"
	}
	return digits(median(ratios))
}

// feature puts a ratio into the page's opening table, and returns it.
func (s *section) feature(q quantity) quantity {
	s.featured = append(s.featured, q)
	return q
}

// A goal bounds a quantity.
type goal struct {
	quantity
	relation relation
	bound    float64
}

func (s *section) aim(q quantity, r relation, bound float64) {
	s.goals = append(s.goals, goal{q, r, bound})
}

func (g goal) verdict(r record) string {
	switch value, ok := g.value(r); {
	case !ok:
		return missing
	case g.relation.holds(value, g.bound):
		return "yes"
	}
	return "**no**"
}
