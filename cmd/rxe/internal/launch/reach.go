package launch

import (
	"debug/buildinfo"
	"debug/elf"
	"os"
	"runtime/debug"
	"slices"

	"golang.org/x/sys/unix"
)

// obstacle returns why the drop-in libraries cannot reach a program, as the end of a sentence about
// it, or "". The preload says the same of the programs that the command starts.
func obstacle(path string) string {
	var file unix.Stat_t
	if unix.Stat(path, &file) != nil {
		return ""
	}
	capabilities, _ := unix.Getxattr(path, "security.capability", nil)
	switch {
	case file.Mode&unix.S_ISUID != 0 && int(file.Uid) != os.Getuid(), file.Mode&unix.S_ISGID != 0 && int(file.Gid) != os.Getgid():
		return "is setuid or setgid, so it will not see rxed; start rxe run as its owner"
	case capabilities > 0 && os.Getuid() != 0:
		return "has file capabilities, so it will not see rxed; run a copy of it, which has none"
	case isStatic(path) && !isPureGo(path):
		return "is statically linked, so a libibverbs inside it will not see rxed; link it with the shared one"
	}
	return ""
}

func isStatic(path string) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer program.Close()
	return !slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}

// isPureGo reports whether a program has no C in it, and so no libibverbs. It finds rxed by itself.
func isPureGo(path string) bool {
	info, err := buildinfo.ReadFile(path)
	return err == nil && slices.Contains(info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
}
