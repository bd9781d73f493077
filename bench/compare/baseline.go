package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

const ofBaseline = " (baseline)"

// compareBuilds measures each figure of rxed with two builds in turn, and prints their ratios.
func compareBuilds(ctx context.Context, o options) error {
	baseline, err := filepath.Abs(o.baseline)
	if err != nil {
		return err
	}
	measured := results{}
	fmt.Println("| Work | Peer | This build | Baseline | Ratio |\n|---|---|---|---|---|")
	for _, s := range sections() {
		if !slices.Contains(strings.Split(o.names, ","), s.name) {
			continue
		}
		s.trials = paired(s.trials, baseline)
		r, err := s.measure(ctx, o)
		if err != nil {
			return err
		}
		measured[s.name] = r
		for pair := range slices.Chunk(s.trials, 2) {
			fmt.Println(ratioRow(r, pair[0], pair[1]))
		}
	}
	return measured.missing()
}

// paired returns the trials of rxed, each followed by its twin with the programs of another folder.
func paired(trials []trial, bin string) (pairs []trial) {
	for _, t := range trials {
		if strings.Contains(t.Peer, viaDaemon) && !strings.HasSuffix(t.Peer, "on UDP") { // The first release has no such link.
			twin := t
			twin.Peer, twin.bin = t.Peer+ofBaseline, bin
			pairs = append(pairs, t, twin)
		}
	}
	return pairs
}

func ratioRow(r record, t, twin trial) string {
	cells := []string{t.Work, t.Peer}
	for _, q := range []quantity{alone(t.key, t.shown), alone(twin.key, t.shown), ratio(t.key, twin.key, t.shown)} {
		switch value, ok := q.value(r); {
		case !ok:
			cells = append(cells, strings.TrimSpace(missing+" "+r.figure(q.subject).Missing))
		case q.isRatio():
			cells = append(cells, fmt.Sprintf("%.2f", value))
		default:
			cells = append(cells, fmt.Sprintf("%.3g %s", value, t.shown))
		}
	}
	return "| " + strings.Join(cells, " | ") + " |"
}
