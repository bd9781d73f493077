// Package compat checks that the working tree keeps what earlier releases promised.
//
// This package reads what a build shows to its users into a [Surface], and compares two of them.
// The tests with the build tag compat do that to real builds, and run the builds against each
// other. "make compat" makes the builds and runs those tests.
package compat

import (
	"fmt"
	"maps"
	"slices"
)

// A Surface maps each thing that a user may rely on, such as a flag or a JSON field, to what must
// stay true of it, such as its type.
type Surface map[string]string

// present describes a thing that only has to exist.
const present = "present"

// Add records things that only have to exist.
func (s Surface) Add(kind string, names ...string) {
	for _, name := range names {
		s[kind+" "+name] = present
	}
}

// Breaks returns a sorted line for each thing of a release that is gone or has changed. What is
// new breaks nothing.
func Breaks(release, today Surface) (lines []string) {
	for _, name := range slices.Sorted(maps.Keys(release)) {
		switch now, kept := today[name]; {
		case !kept:
			lines = append(lines, name+": removed")
		case now != release[name]:
			lines = append(lines, fmt.Sprintf("%s: changed from %q to %q", name, release[name], now))
		}
	}
	return lines
}
