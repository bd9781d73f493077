package setting

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func command() (root, below *cobra.Command) {
	root, below = &cobra.Command{Use: "root"}, &cobra.Command{Use: "below", Run: func(*cobra.Command, []string) {}}
	root.AddCommand(below)
	root.PersistentFlags().String("path", "", "")
	f := below.Flags()
	f.Int("count", 0, "")
	f.Uint16("port", 0, "")
	f.Int("size", 0, "")
	f.Float64("seconds", 0, "")
	f.Duration("time", 0, "")
	f.Bool("bool", false, "")
	f.StringSlice("names", nil, "")
	Sizes(f, "size")
	Seconds(f, "seconds")
	root.SilenceErrors, root.SilenceUsage = true, true
	return AsTyped(root), below
}

func TestTypedFormsGiveThePlainResult(t *testing.T) {
	t.Setenv("HOME", "/home/ann")
	for typed, want := range map[string]string{
		"count=010": "10", "count=08": "8", "count= 4\r": "4", "count=+4": "4", "count=-1": "-1", "count=1e6": "1000000",
		"count=1_000": "1000", "count=0x10": "16", "count=0": "0", "port=018515": "18515",
		"size=64K": "65536", "size=64kb": "65536", "size=64 KiB": "65536", "size=1.5M": "1572864", "size=0100": "100", "size=64B": "64",
		"seconds=1s": "1", "seconds=500 ms": "0.5", "seconds=2m": "120", "seconds=010": "10", "seconds=1.5": "1.5",
		"time=200 us": "200µs", "time=1S": "1s", "time=0": "0s",
		"bool=Yes": "true", "bool=on": "true", "bool=OFF": "false", "bool=1": "true",
		"names=eth0, eth1": "[eth0,eth1]", "names=eth0 eth1": "[eth0,eth1]",
		"path=~/a b": "/home/ann/a b", "path=/run/x\r": "/run/x",
	} {
		root, below := command()
		root.SetArgs([]string{"below", "--" + typed})
		err := root.Execute()
		name, _, _ := strings.Cut(typed, "=")
		if got := below.Flag(name).Value.String(); err != nil || got != want {
			t.Errorf("%q became %s, %v; want %s", typed, got, err, want)
		}
	}
}

func TestAmbiguousFormsNameTheCause(t *testing.T) {
	for typed, words := range map[string]string{
		"count=1,000": "no separator", "count=1.000": "whole number", "count=10k": "no unit", "count=": "whole number",
		"count=1e99": "out of range", "port=65536": "out of range",
		"size=1.024": "64K", "size=1.024K": "64K", "size=1,5M": "64K", "size=64Q": "64K", "size=-1K": "64K",
		"seconds=1,5": "1.5", "time=200": "its unit", "bool=maybe": "true or false",
		"names=eth0,": "empty", "names=eth0 # the first": "comment", `names="eth0"`: "quotes",
	} {
		root, _ := command()
		root.SetArgs([]string{"below", "--" + typed})
		if err := root.Execute(); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want %q", typed, err, words)
		}
	}
}

func TestHelpShowsNoEmptyDefault(t *testing.T) {
	root, _ := command()
	var help strings.Builder
	root.SetOut(&help)
	root.SetArgs([]string{"below", "--help"})
	if err := root.Execute(); err != nil || !strings.Contains(help.String(), "--names") || strings.Contains(help.String(), "default") {
		t.Errorf("%v:\n%s", err, &help)
	}
}
