package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/report"
)

// scripted gives one value after another, and fails on a negative one.
func scripted(values ...float64) probe {
	return func(*rig) (reading, error) {
		value := values[0]
		values = values[1:]
		if value < 0 {
			return nil, errors.New("it broke")
		}
		return reading{gbps: value}, nil
	}
}

func TestStatistics(t *testing.T) {
	start := time.Now()
	var marks []idleMark
	for i := range 3 * usageSpan { // Both CPUs sleep for a span, and then one works.
		marks = append(marks, idleMark{start.Add(time.Duration(i) * time.Second), float64(i + min(i, usageSpan))})
	}
	for name, tc := range map[string][2]float64{
		"odd median":     {median([]float64{9, 1, 3}), 3},
		"even median":    {median([]float64{4, 100, 1, 2}), 3},
		"equal shares":   {jain([]float64{2, 2, 2, 2}), 1},
		"one takes all":  {jain([]float64{0, 7, 0, 0}), 0.25},
		"nothing moves":  {jain([]float64{0, 0}), 0},
		"the busy span":  {busiest(marks), 1},
		"a short sample": {busiest(marks[:2]), 0},
	} {
		if tc[0] != tc[1] {
			t.Errorf("%s: got %v, want %v", name, tc[0], tc[1])
		}
	}
}

func TestTrialsTakeTurns(t *testing.T) {
	var s section
	var order string
	for _, peer := range []string{"a", "b"} {
		s.add("work", peer, gbps, func(*rig) (reading, error) { order += peer; return reading{gbps: 1}, nil })
	}
	if _, err := s.measure(t.Context(), options{rounds: 3}); err != nil || order != "ababab" {
		t.Errorf("the order was %q: %v", order, err)
	}
}

func TestAFailureIsNeverANumber(t *testing.T) {
	var s section
	good := s.add("work", viaDaemon, gbps, scripted(3, 9, 4))
	for peer, p := range map[string]probe{"fails once": scripted(5, -1, 5), "infinite": scripted(math.Inf(1))} {
		s.aim(ratio(good, s.add("work", peer, gbps, p), gbps), atLeast, 0)
	}
	s.aim(alone(s.add("work", "wrong metric", latency, scripted(1)), latency), below, 1)
	r, err := s.measure(t.Context(), options{rounds: 3})
	if err != nil {
		t.Fatal(err)
	}
	for _, g := range s.goals {
		if cells := g.cells(r); cells[3] != "" || cells[5] != missing {
			t.Errorf("a goal shows %q", cells)
		}
	}
	for _, want := range []string{"| rxed | 4.00 Gb/s | 3.00 to 9.00 |", "| fails once | missing |", "fails once: `it broke`"} {
		if !strings.Contains(s.table(r), want) {
			t.Errorf("no %q in:\n%s", want, s.table(r))
		}
	}
	if err := (results{"s": r}).missing(); err == nil || !strings.Contains(err.Error(), "3") {
		t.Errorf("the run ends with %v", err)
	}
}

func TestAnInterruptGivesNoRecord(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var s section
	s.add("work", "peer", gbps, func(*rig) (reading, error) { cancel(); return reading{gbps: 1}, nil })
	if _, err := s.measure(ctx, options{rounds: 1}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestVerdicts(t *testing.T) {
	a, b := key{"work", "a"}, key{"work", "b"}
	r := record{Figures: []figure{{key: a, Samples: map[metric][]float64{gbps: {2}}}, {key: b, Samples: map[metric][]float64{gbps: {4}}}}}
	for relation, want := range map[relation][3]bool{
		atLeast: {true, true, false}, above: {true, false, false}, atMost: {false, true, true}, below: {false, false, true},
	} {
		for i, bound := range []float64{0.4, 0.5, 0.6} {
			if got := (goal{ratio(a, b, gbps), relation, bound}).verdict(r); (got == "yes") != want[i] {
				t.Errorf("0.5 %s %v: %s", relation, bound, got)
			}
		}
	}
}

func TestARatioIsTakenWithinEachRound(t *testing.T) {
	a, b := key{"work", "a"}, key{"work", "b"}
	r := record{Figures: []figure{
		{key: a, Samples: map[metric][]float64{gbps: {1, 4, 4}}}, {key: b, Samples: map[metric][]float64{gbps: {2, 8, 2}}},
	}}
	if got, ok := ratio(a, b, gbps).value(r); got != 0.5 || !ok {
		t.Errorf("got %v, %v; want 0.5, where the ratio of the medians is 2", got, ok)
	}
}

func TestARunThatIsTooShortIsRepeated(t *testing.T) {
	for want, pace := range map[int]reading{500_000: {mpps: 0.25}, 100_000: {latency: 10}} {
		var counts []int
		p := counted(10, func(_ *rig, n int) (reading, error) { counts = append(counts, n); return pace, nil })
		for range 2 {
			if _, err := p(&rig{length: 2 * time.Second}); err != nil {
				t.Fatal(err)
			}
		}
		if !slices.Equal(counts, []int{10, want, want}) {
			t.Errorf("at %v it ran %v", pace, counts)
		}
	}
}

func TestGoodputAcrossPSNWrap(t *testing.T) {
	before := []report.QP{{QPN: 1, MTU: 1024, RecvPSN: 1<<24 - 500}, {QPN: 2, MTU: 1024}}
	after := []report.QP{{QPN: 2, RecvPSN: 3000}, {QPN: 1, RecvPSN: 500}}
	got, err := goodput(before, after, time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	expectReading(t, got, reading{gbps: 32.768, fairness: 0.8})
	if _, err := goodput(before, after[:1], time.Second); err == nil {
		t.Error("a QP vanished unnoticed")
	}
}

func TestGoalsReferToTrialsOfTheirSection(t *testing.T) {
	for _, s := range sections() {
		count := map[key]int{{}: 1}
		for _, trial := range s.trials {
			if count[trial.key]++; count[trial.key] > 1 {
				t.Errorf("%s has %v twice", s.name, trial.key)
			}
		}
		for _, g := range s.goals {
			if count[g.subject] == 0 || count[g.reference] == 0 {
				t.Errorf("%s does not measure %v", s.name, g.quantity)
			}
		}
	}
}
