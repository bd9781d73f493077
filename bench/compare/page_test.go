package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// blankPage returns a page with every marker and no results.
func blankPage(t *testing.T) *page {
	t.Helper()
	var text string
	for _, name := range append(sectionNames(), "machine", "summary") {
		begin, end := markers(name)
		text += "About " + name + "\n" + begin + "stale\n" + end + "\n"
	}
	path := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := openPage(path)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func contents(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// uniform returns results in which every trial has one value, or is missing if that is 0.
func uniform(value float64) results {
	rs := results{}
	for _, s := range sections() {
		var r record
		for _, t := range s.trials {
			f := figure{key: t.key, Missing: "it broke"}
			if value > 0 {
				f = figure{key: t.key, Samples: map[metric][]float64{t.shown: {value}}}
			}
			r.Figures = append(r.Figures, f)
		}
		rs[s.name] = r
	}
	return rs
}

func TestReplacePart(t *testing.T) {
	const begin, end = "<!-- begin a -->\n", "<!-- end a -->"
	if got, err := replacePart("x\n"+begin+"old\n"+end+"\ny", "a", "new\n"); got != "x\n"+begin+"\nnew\n\n"+end+"\ny" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	for _, text := range []string{"", begin, end, end + begin, begin + end + begin + end} {
		if _, err := replacePart(text, "a", "new\n"); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestARerunKeepsTheOtherSections(t *testing.T) {
	p := blankPage(t)
	for _, rs := range []results{uniform(7), {"local": uniform(9)["local"]}} {
		if err := p.update(rs); err != nil {
			t.Fatal(err)
		}
	}
	text := contents(t, p.path)
	for part, want := range map[string]bool{
		"About summary\n": true, "stale": false, "(page/loss.svg)": true,
		"| 4 KiB frames | bare AF_XDP | 7.00 Gb/s |":                                   true,
		"| write-bw on one host, 64 KiB | rxed | 9.00 Gb/s | TCP | 9.00 Gb/s | 1.00 |": true,
		"on one host, 64 KiB | rxed | 7.00":                                            false,
	} {
		if strings.Contains(text, part) != want {
			t.Errorf("presence of %q is not %v in:\n%s", part, want, text)
		}
	}
}

func TestPlotsAreWellFormedWithAndWithoutFigures(t *testing.T) {
	for _, value := range []float64{0, 7} {
		p := blankPage(t)
		if err := p.update(uniform(value)); err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{"bandwidth-by-size", "latency-by-size", "loss", "qps"} {
			svg := contents(t, filepath.Join(p.folder, name+".svg"))
			if err := xml.Unmarshal([]byte(svg), &struct{}{}); err != nil || strings.Contains(svg, "NaN") || strings.Contains(svg, viaDaemon) != (value > 0) {
				t.Errorf("%s with figures of %v: %v in:\n%s", name, value, err, svg)
			}
		}
	}
}

func TestTheManualHasEveryMarker(t *testing.T) {
	if _, err := openPage("../../docs/performance.md"); err != nil {
		t.Error(err)
	}
}

func TestARatioWithinNoiseOfOneIsNoNumber(t *testing.T) {
	q := ratio(key{Peer: "a"}, key{Peer: "b"}, gbps)
	for want, samples := range map[string][]float64{
		"level, within noise": {0.8, 0.9, 1.17, 1.2, 1.3},
		"1.17":                {1.1, 1.1, 1.17, 1.2, 1.3},
		"0.750":               {0.7, 0.7, 0.75, 0.8, 1.3}, // one stray round
	} {
		r := record{Figures: []figure{
			{key: q.subject, Samples: map[metric][]float64{gbps: samples}}, {key: q.reference, Samples: map[metric][]float64{gbps: {1, 1, 1, 1, 1}}},
		}}
		if got := q.text(r); got != want {
			t.Errorf("%v gave %q, want %q", samples, got, want)
		}
	}
}
