package main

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

// A quantity is a trial's median, divided by that of a reference if there is one.
type quantity struct {
	subject, reference key
	metric             metric
}

func ratio(subject, reference key, m metric) quantity { return quantity{subject, reference, m} }
func alone(subject key, m metric) quantity            { return quantity{subject: subject, metric: m} }

func (q quantity) isRatio() bool { return q.reference != key{} }

// value returns false if a figure that it needs is missing.
func (q quantity) value(r record) (float64, bool) {
	subject, ok := r.median(q.subject, q.metric)
	if !ok || !q.isRatio() {
		return subject, ok
	}
	reference, ok := r.median(q.reference, q.metric)
	return subject / reference, ok && reference > 0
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
