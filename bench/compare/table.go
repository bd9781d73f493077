package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

const missing = "missing"

// A table is Markdown.
type table struct{ strings.Builder }

func newTable(headings ...string) *table {
	t := &table{}
	t.row(headings...)
	t.WriteString(strings.Repeat("|---", len(headings)) + "|\n")
	return t
}

func (t *table) row(cells ...string) { fmt.Fprintf(t, "| %s |\n", strings.Join(cells, " | ")) }

// digits rounds to three significant digits, but keeps whole numbers whole.
func digits(v float64) string {
	if v == 0 {
		return "0"
	}
	return strconv.FormatFloat(v, 'f', min(4, max(0, 2-int(math.Floor(math.Log10(v))))), 64)
}

func (r record) text(k key, m metric) string {
	if value, ok := r.median(k, m); ok {
		return digits(value) + " " + string(m)
	}
	return missing
}

// goalTable lists the goals of the sections that have been measured.
func goalTable(rs results) string {
	t := newTable("Work", "rxed", "Reference", "Ratio", "Goal", "Met")
	for _, s := range sections() {
		if r, ok := rs[s.name]; ok {
			for _, g := range s.goals {
				t.row(g.cells(r)...)
			}
		}
	}
	return t.String()
}

// summaryTable lists the featured ratios of the sections that have been measured.
func summaryTable(rs results) string {
	t := newTable("Work", "Program", "Gets", "Peer", "Gets", "Ratio")
	for _, s := range sections() {
		r, ok := rs[s.name]
		if !ok {
			continue
		}
		for _, q := range s.featured {
			t.row(q.subject.Work, q.subject.Peer, r.text(q.subject, q.metric), q.reference.Peer, r.text(q.reference, q.metric), q.text(r))
		}
	}
	return t.String()
}

func (g goal) cells(r record) []string {
	work, reference, quotient := g.subject.Work, "", ""
	if g.subject.Peer != viaDaemon {
		work += ", " + g.subject.Peer
	}
	if g.isRatio() {
		name := g.reference.Peer
		if name == g.subject.Peer {
			name = g.reference.Work
		}
		reference = name + ": " + r.text(g.reference, g.metric)
		if value, ok := g.value(r); ok {
			quotient = digits(value)
		}
	}
	return []string{work, r.text(g.subject, g.metric), reference, quotient, fmt.Sprintf("%s %.3g", g.relation, g.bound), g.verdict(r)}
}

// table shows a section's figures, and under them why any are missing.
func (s section) table(r record) string {
	var t *table
	if s.chart != nil {
		t = s.grid(r)
	} else {
		t = s.list(r)
	}
	gap := "\n"
	for _, f := range r.Figures {
		if f.Missing != "" {
			fmt.Fprintf(t, "%s- Missing: %s, %s: `%s`\n", gap, f.Work, f.Peer, strings.NewReplacer("`", "'", "\n", " ").Replace(f.Missing))
			gap = ""
		}
	}
	return t.String()
}

// list has a row for each trial, grouped by work.
func (s section) list(r record) *table {
	t := newTable("Work", "Peer", "Median", "Range", "Cores", "Also")
	for _, work := range s.works() {
		for _, trial := range s.trials {
			if trial.Work == work {
				t.row(work, trial.Peer, r.text(trial.key, trial.shown), r.spread(trial), r.cores(trial.key), r.also(trial.key))
			}
		}
	}
	return t
}

// grid has a row for each x of the chart, and a column for each of its lines.
func (s section) grid(r record) *table {
	t := newTable(append([]string{string(s.chart.y) + " (cores)"}, s.peers()...)...)
	for _, work := range s.works() {
		cells := []string{work}
		for _, peer := range s.peers() {
			cells = append(cells, r.cell(key{work, peer}, s.chart.y))
		}
		t.row(cells...)
	}
	return t
}

func (r record) cell(k key, m metric) string {
	value, ok := r.median(k, m)
	switch {
	case r.figure(k).Missing != "":
		return missing
	case !ok:
		return ""
	}
	text := fmt.Sprintf("%s (%s)", digits(value), r.cores(k))
	if percent, _ := r.median(k, dropped); percent > 0 {
		text += fmt.Sprintf(", %.1f%s", percent, dropped)
	}
	return text
}

func (r record) spread(t trial) string {
	samples := r.figure(t.key).Samples[t.shown]
	if len(samples) < 2 {
		return ""
	}
	return digits(slices.Min(samples)) + " to " + digits(slices.Max(samples))
}

func (r record) cores(k key) string {
	if busy, ok := r.median(k, cores); ok {
		return fmt.Sprintf("%.1f", busy)
	}
	return ""
}

// also returns the second figure that some trials have.
func (r record) also(k key) string {
	for _, m := range []metric{fairness, perACK, toFail} {
		if value, _ := r.median(k, m); value > 0 {
			return r.text(k, m)
		}
	}
	return ""
}

func (s section) works() []string { return s.distinct(func(t trial) string { return t.Work }) }
func (s section) peers() []string { return s.distinct(func(t trial) string { return t.Peer }) }

func (s section) distinct(name func(trial) string) (names []string) {
	for _, t := range s.trials {
		if !slices.Contains(names, name(t)) {
			names = append(names, name(t))
		}
	}
	return names
}

// machineTable says when and where each section was measured, with one row for those that agree.
func machineTable(rs results) string {
	var setups [][2]string
	names := map[[2]string][]string{}
	for _, name := range sectionNames() {
		if r, ok := rs[name]; ok {
			setup := [2]string{r.Date, r.Machine}
			if names[setup] == nil {
				setups = append(setups, setup)
			}
			names[setup] = append(names[setup], name)
		}
	}
	t := newTable("Date", "Machine", "Sections")
	for _, setup := range setups {
		list := strings.Join(names[setup], ", ")
		if len(names[setup]) == len(sections()) {
			list = "All"
		}
		t.row(setup[0], setup[1], list)
	}
	return t.String()
}
