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
	subject, reference := r.figure(q.subject).Samples[q.metric], r.figure(q.reference).Samples[q.metric]
	if len(subject) == 0 || len(subject) != len(reference) || slices.Contains(reference, 0) {
		return 0, false
	}
	ratios := make([]float64, len(subject))
	for round := range ratios {
		ratios[round] = subject[round] / reference[round]
	}
	return median(ratios), true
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
