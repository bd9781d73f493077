// Package kernel tells which version of Linux is running.
package kernel

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A Version is a release of Linux.
type Version struct{ Major, Minor int }

// Running returns the running kernel's version, or the zero value if it gives none.
func Running() (v Version) {
	var name unix.Utsname
	if unix.Uname(&name) == nil {
		_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &v.Major, &v.Minor)
	}
	return v
}

// Before reports whether v is older than major.minor.
func (v Version) Before(major, minor int) bool {
	return v.Major < major || v.Major == major && v.Minor < minor
}

func (v Version) String() string { return fmt.Sprintf("Linux %d.%d", v.Major, v.Minor) }
