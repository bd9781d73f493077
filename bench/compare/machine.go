package main

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// describeMachine names the hardware and the programs, as far as they can be found out.
func describeMachine(ctx context.Context) string {
	var names unix.Utsname
	_ = unix.Uname(&names) // It fails only on a bad pointer.
	text := fmt.Sprintf("%s, %d CPUs, Linux %s, %s", cpuModel(), runtime.NumCPU(), unix.ByteSliceToString(names.Release[:]), runtime.Version())
	query := exec.CommandContext(ctx, "dpkg-query", "-Wf", ", ${Package} ${source:Upstream-Version}", "ucx-utils", "iperf3", "sockperf", "perftest")
	packages, _ := query.Output() // A missing program shows in the figures.
	return text + strings.TrimSpace(string(packages))
}

func cpuModel() string {
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
			return cpus[0].ModelName
		}
	}
	return runtime.GOARCH
}
