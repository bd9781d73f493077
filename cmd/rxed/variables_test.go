package main

import (
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func TestVariablesAreReadAsSystemdReadsThem(t *testing.T) {
	for text, want := range map[string]map[string]string{
		"A=1\nA=2\n B = 3 \r\nC=":     {"A": "2", "B": "3", "C": ""},
		"#A=1\n; B=it's\nnonsense\n":  {},
		"A=\nB=1\n":                   {"A": "", "B": "1"},
		"A=\"1, 2\"\nB='3' \n":        {"A": "1, 2", "B": "3"},
		"A=1,\\\n2\nB=\"3\n4\"\n":     {"A": "1,2", "B": "3\n4"},
		"A=$PEERS\nB=\"${A}\"\n":      {"A": "$PEERS", "B": "${A}"},
		"A=1 # ours\nB=\"\" # none\n": {"A": "1 # ours", "B": `"" # none`},
		"export A=1\n":                {"A": "1"},
	} {
		path := filepath.Join(t.TempDir(), "settings")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := readVariables(path); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gave %q, %v; want %q", text, got, err, want)
		}
	}
}
