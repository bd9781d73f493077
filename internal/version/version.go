// Package version says which version of the project a program was built from.
package version

import (
	"runtime/debug"
	"strings"
)

// String returns the version that the go command has derived from the checkout: its tag, or else
// the time and hash of its commit.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "v0.0.0-unknown"
}
