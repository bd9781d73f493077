// Package privilege knows which capabilities a device on an interface needs, and gives up the rest.
//
// Linux keeps capabilities for each thread. The cap package changes all of them, with cgo too,
// where syscall.AllThreadsSyscall refuses to.
package privilege

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"kernel.org/pub/linux/libs/security/libcap/cap"

	"github.com/rxed/rxed/internal/kernel"
)

// A Set is some capabilities.
type Set []cap.Value

var (
	// ToLockMemory lifts the memlock limit.
	ToLockMemory = Set{cap.IPC_LOCK}
	// ToTrace reaches into other users' processes. The daemon never needs it.
	ToTrace = Set{cap.SYS_PTRACE}
)

// ToStart returns what it takes to open a link, apart from locking its memory.
func ToStart() Set {
	s := Set{cap.NET_ADMIN, cap.NET_RAW, cap.BPF}
	if kernel.Running().Before(6, 6) { // Until then, the verifier wants it for any comparison of pointers.
		s = append(s, cap.PERFMON)
	}
	return s
}

// ToRun returns what an open link goes on using: CAP_NET_ADMIN to probe neighbours, and CAP_NET_RAW
// and CAP_IPC_LOCK for the sockets and memory of queues that appear later.
func ToRun() Set {
	s := Set{cap.NET_ADMIN, cap.NET_RAW, cap.IPC_LOCK}
	if kernel.Running().Before(5, 19) { // Until then, disabling unprivileged BPF also barred maps that are open.
		s = append(s, cap.BPF)
	}
	return s
}

// Missing returns those of s that the process cannot use.
func (s Set) Missing() Set {
	return slices.DeleteFunc(slices.Clone(s), effective)
}

func effective(c cap.Value) bool {
	on, err := cap.GetProc().GetFlag(cap.Effective, c)
	return on && err == nil
}

// Exceeded reports whether another process is known to hold a capability that this one does not.
func Exceeded(pid int) bool {
	theirs, err := cap.GetPID(pid)
	if err != nil {
		return false
	}
	ours := cap.GetProc()
	for c := range cap.MaxBits() {
		has, _ := theirs.GetFlag(cap.Permitted, c) // It fails only for a value out of range.
		if shared, _ := ours.GetFlag(cap.Permitted, c); has && !shared {
			return true
		}
	}
	return false
}

// KeepOnly gives up all other capabilities, for good and on every thread. It returns those of s
// that the process has.
func (s Set) KeepOnly() (kept Set, err error) {
	kept = slices.DeleteFunc(slices.Clone(s), func(c cap.Value) bool { return !effective(c) })
	next := cap.NewSet()
	if len(kept) > 0 {
		err = errors.Join(next.SetFlag(cap.Permitted, true, kept...), next.SetFlag(cap.Effective, true, kept...))
	}
	if err == nil { // Without this, root would regain everything by running a program.
		_, err = cap.Prctlw(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	}
	if err == nil { // The ambient set empties along with the inheritable one.
		err = next.SetProc()
	}
	if err != nil {
		return nil, fmt.Errorf("drop capabilities: %w; allow capset and prctl in any sandbox", err)
	}
	return kept, nil
}

func (s Set) String() string {
	if len(s) == 0 {
		return "none"
	}
	names := make([]string, len(s))
	for i, c := range s {
		names[i] = strings.ToUpper(c.String())
	}
	return strings.Join(names, ", ")
}
