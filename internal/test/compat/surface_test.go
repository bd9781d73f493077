package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// A change is an edit to a release's text, and the breaks that it must cause.
type change struct {
	name, from, to string
	want           []string
}

func expectBreaks(t *testing.T, release, today Surface, want ...string) {
	t.Helper()
	if got := Breaks(release, today); !slices.Equal(got, want) {
		t.Errorf("\ngot  %q\nwant %q", got, want)
	}
}

func tryChanges(t *testing.T, release string, add func(Surface, string) error, changes []change) {
	t.Helper()
	for _, c := range changes {
		t.Run(c.name, func(t *testing.T) {
			rig.Mentions(t, release, c.from)
			before, after := Surface{}, Surface{}
			rig.Check(t, add(before, release))
			rig.Check(t, add(after, strings.ReplaceAll(release, c.from, c.to)))
			expectBreaks(t, before, after, c.want...)
		})
	}
}

func TestChangesToCommands(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*Command, *Flag)
		want []string
	}{
		"new flag":      {func(c *Command, _ *Flag) { c.Flags = append(c.Flags, Flag{Name: "wide", Shorthand: "w"}) }, nil},
		"kept as alias": {func(c *Command, _ *Flag) { c.Paths = []string{"rxe watch", "rxe top"} }, nil},
		"type":          {func(_ *Command, f *Flag) { f.Type = "uint8" }, []string{`type of rxe top --count: changed from "uint" to "uint8"`}},
		"bare":          {func(_ *Command, f *Flag) { f.Bare = "1" }, []string{`type of rxe top --count: changed from "uint" to "uint, 1 if bare"`}},
		"default":       {func(_ *Command, f *Flag) { f.Default = "1" }, []string{`default of rxe top --count: changed from "0" to "1"`}},
		"shorthand":     {func(_ *Command, f *Flag) { f.Shorthand = "c" }, []string{"shorthand rxe top -n: removed"}},
		"flag renamed": {func(_ *Command, f *Flag) { f.Name = "times" }, []string{
			"default of rxe top --count: removed", `shorthand rxe top -n: changed from "--count" to "--times"`, "type of rxe top --count: removed",
		}},
		"command renamed": {func(c *Command, _ *Flag) { c.Paths = []string{"rxe watch"} }, []string{
			"command rxe top: removed", "default of rxe top --count: removed", "shorthand rxe top -n: removed", "type of rxe top --count: removed",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			commands := []Command{{[]string{"rxe top"}, []Flag{{Name: "count", Shorthand: "n", Type: "uint", Default: "0"}}}}
			before, after := Surface{}, Surface{}
			before.AddCommands(commands)
			c.edit(&commands[0], &commands[0].Flags[0])
			after.AddCommands(commands)
			expectBreaks(t, before, after, c.want...)
		})
	}
}

func TestChangesToJSON(t *testing.T) {
	const release = `[{"up": true, "counters": {"drops": 1}, "peer": null}, {"error": "x"}]` + "\n" + `[{"late": 1}]` + "\n"
	tryChanges(t, release, func(s Surface, text string) error { return s.AddJSON("c", text) }, []change{
		{"other value", `"drops": 1`, `"drops": 2.5`, nil},
		{"new field", `"drops": 1`, `"drops": 1, "more": 1`, nil},
		{"null filled", "null", `"a"`, nil},
		{"counter renamed", "drops", "dropped", []string{"JSON of c: $[].counters.drops: removed"}},
		{"type", "true", `"yes"`, []string{`JSON of c: $[].up: changed from "boolean" to "string"`}},
		{"field of a later element", "error", "err", []string{"JSON of c: $[].error: removed"}},
		{"field of a later value", "late", "later", []string{"JSON of c: $[].late: removed"}},
		{"moved up", `{"drops": 1}`, `[], "drops": 1`, []string{
			`JSON of c: $[].counters: changed from "object" to "array"`, "JSON of c: $[].counters.drops: removed",
		}},
	})
}

func TestBadOutputIsAnError(t *testing.T) {
	for _, text := range []string{"", "DEVICE  STATE", `{"a": 1`, `{} ]`} {
		if (Surface{}).AddJSON("c", text) == nil {
			t.Errorf("%q passed for JSON", text)
		}
	}
	if (Surface{}).AddMetrics(strings.NewReader("404 page not found\n")) == nil {
		t.Error("an error page passed for metrics")
	}
}

func TestChangesToOptionalFields(t *testing.T) {
	const release = "VLAN\x15json:\"vlan,omitempty\"\x03Sum\x25protobuf:\"bytes\" json:\"sum,omitempty\""
	tryChanges(t, release, func(s Surface, text string) error { s.AddOptionalFields([]byte(text)); return nil }, []change{
		{"renamed", "vlan", "vtag", []string{"optional JSON field vlan: removed"}},
		{"part of a library's tag", "sum", "add", nil},
	})
}

func TestChangesToMetrics(t *testing.T) {
	const release = "# TYPE m gauge\nm{device=\"rxed0\",resource=\"qps\"} 1\n# TYPE n counter\nn 2\n"
	tryChanges(t, release, func(s Surface, text string) error { return s.AddMetrics(strings.NewReader(text)) }, []change{
		{"other device", "rxed0", "rxed1", nil},
		{"new label", "n 2", `n{a="b"} 3`, nil},
		{"renamed", "n counter\nn", "o counter\no", []string{"metric n: removed"}},
		{"type", "gauge", "counter", []string{`metric m: changed from "GAUGE" to "COUNTER"`}},
		{"label", "device", "dev", []string{"label of m: device: removed"}},
		{"resource", "qps", "qp", []string{"label of m: resource=qps: removed"}},
	})
}

func TestChangesToALibrary(t *testing.T) {
	testhost.NeedTool(t, "cc")
	const release = `char *getenv(const char *); char *verbose(void) { return getenv("RXED_VERBOSE"); }`
	dir := t.TempDir()
	source, library := filepath.Join(dir, "l.c"), filepath.Join(dir, "l.so")
	tryChanges(t, release, func(s Surface, text string) error {
		if err := os.WriteFile(source, []byte(text), 0o644); err != nil {
			return err
		}
		testhost.Local.Run(t, "cc", "-shared", "-fPIC", "-o", library, source)
		return s.AddLibrary(library)
	}, []change{
		{"other import", "getenv", "secure_getenv", nil},
		{"symbol", "verbose", "loud", []string{"symbol of l.so: verbose@: removed"}},
		{"variable", "VERBOSE", "LOUD", []string{"variable of the drop-in libraries: RXED_VERBOSE: removed"}},
	})
}
