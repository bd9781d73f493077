package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/testhost"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func TestBadFlagsAreRefused(t *testing.T) {
	for want, o := range map[string]options{
		`no section "fly"`: {names: "rate,fly", rounds: 1, seconds: 1},
		"-rounds is 0":     {names: "rate", seconds: 1},
		"-seconds is 0":    {names: "rate", rounds: 1},
	} {
		if err := run(t.Context(), o, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestShortRunOfASection(t *testing.T) {
	testhost.NeedRoot(t)
	testhost.NeedTool(t, "tc")
	o := options{names: "loss", rounds: 1, seconds: 0.02, bin: t.TempDir(), page: blankPage(t).path}
	if err := run(t.Context(), o, nil); err == nil || !strings.Contains(contents(t, o.page), "no such file") {
		t.Fatalf("without programs, the run gave %v and:\n%s", err, contents(t, o.page))
	}
	for _, name := range []string{"rxed", "rxeperf"} {
		if err := os.Symlink(testhost.BuildPlain(t, "cmd/"+name), filepath.Join(o.bin, name)); err != nil {
			t.Fatal(err)
		}
	}
	o.names = "incast"
	if err := run(t.Context(), o, nil); err != nil {
		t.Fatal(err)
	}
	if text := contents(t, o.page); !strings.Contains(text, string(fairness)) {
		t.Errorf("no figure in:\n%s", text)
	}
}
