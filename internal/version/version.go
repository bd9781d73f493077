// Package version says which version of the project a program was built from.
package version

import (
	"runtime/debug"
	"strings"
)

// release is set by "make build", through the linker.
var release string

// String returns the checkout's tag, or else the time and hash of its commit.
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return "v0.0.0-unknown"
}
