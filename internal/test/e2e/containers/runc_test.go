package containers

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// defaultProfile is what Podman, Buildah and CRI-O use on Debian.
const defaultProfile = "/usr/share/containers/seccomp.json"

type object = map[string]any

// seccomp returns the default profile in runc's form, for a container with no capability.
func seccomp(t *testing.T) object {
	t.Helper()
	text, err := os.ReadFile(defaultProfile)
	if err != nil {
		testhost.Skip(t, "needs golang-github-containers-common; run make test, which installs it")
	}
	type condition struct{ Arches, Caps []string }
	var profile struct {
		DefaultAction   string
		DefaultErrnoRet int
		Syscalls        []struct {
			Names              []string
			Action             string
			Args               json.RawMessage
			ErrnoRet           *int
			Includes, Excludes condition
		}
	}
	rig.Check(t, json.Unmarshal(text, &profile))
	var rules []object
	for _, r := range profile.Syscalls {
		here := (len(r.Includes.Arches) == 0 || slices.Contains(r.Includes.Arches, runtime.GOARCH)) && !slices.Contains(r.Excludes.Arches, runtime.GOARCH)
		if here && len(r.Includes.Caps) == 0 {
			rules = append(rules, object{"names": r.Names, "action": r.Action, "args": r.Args, "errnoRet": r.ErrnoRet})
		}
	}
	return object{"defaultAction": profile.DefaultAction, "defaultErrnoRet": profile.DefaultErrnoRet, "syscalls": rules}
}

// An image is unpacked and ready to run.
type image struct {
	root   string
	env    []string
	mounts []object
}

func bind(source, target string, readOnly bool) object {
	options := []string{"rbind"}
	if readOnly {
		options = append(options, "ro")
	}
	return object{"type": "bind", "source": source, "destination": target, "options": options}
}

// A container has no capability, the default seccomp profile, and its own namespaces but for the network.
type container struct {
	image    image
	user     int
	args     []string
	readOnly bool
	mounts   []object
}

// A running container is runc's process.
type running struct {
	*testhost.Process
	host testhost.Host
	runc []string // The command, up to its verb.
	name string
}

func (c container) start(t *testing.T, h testhost.Host) running {
	t.Helper()
	testhost.NeedTool(t, "runc")
	bundle := t.TempDir()
	spec := object{
		"ociVersion": "1.0.2",
		"root":       object{"path": c.image.root, "readonly": c.readOnly},
		"process": object{
			"user": object{"uid": c.user, "gid": c.user}, "args": c.args, "env": c.image.env, "cwd": "/",
			"capabilities": object{}, "noNewPrivileges": true,
		},
		"mounts": slices.Concat([]object{
			{"type": "proc", "source": "proc", "destination": "/proc"},
			{"type": "tmpfs", "source": "tmpfs", "destination": "/dev", "options": []string{"mode=755"}},
			{"type": "sysfs", "source": "sysfs", "destination": "/sys", "options": []string{"ro"}},
		}, c.image.mounts, c.mounts),
		"linux": object{
			"namespaces": []object{{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}},
			"seccomp":    seccomp(t),
		},
	}
	rig.Check(t, os.WriteFile(bundle+"/config.json", rig.Must(json.Marshal(spec))(t), 0o644))
	r := running{host: h, runc: []string{"--root", bundle + "/state"}, name: fmt.Sprint("rxed-test-", os.Getpid(), "-", filepath.Base(bundle))}
	t.Cleanup(func() { _ = exec.Command("runc", append(r.runc, "delete", "--force", r.name)...).Run() }) // It has usually gone.
	r.Process = h.Start(t, "runc", append(r.runc, "run", "--bundle", bundle, r.name)...)
	return r
}

// exec starts another process in the container. That has the network of whoever started runc, so it must be the host.
func (r running) exec(t *testing.T, args ...string) *testhost.Process {
	t.Helper()
	return r.host.Start(t, "runc", slices.Concat(r.runc, []string{"exec", r.name}, args)...)
}

// expectConfined looks at the container's first process from outside.
func (r running) expectConfined(t *testing.T, user int) {
	t.Helper()
	var state struct{ PID int }
	rig.Check(t, json.Unmarshal([]byte(testhost.Local.Run(t, "runc", append(r.runc, "state", r.name)...)), &state))
	status := string(rig.Must(os.ReadFile(fmt.Sprint("/proc/", state.PID, "/status")))(t))
	none := strings.Repeat("0", 16)
	rig.Mentions(t, status, fmt.Sprintf("Uid:\t%d\t%[1]d\t", user), "CapPrm:\t"+none, "CapBnd:\t"+none, "NoNewPrivs:\t1", "Seccomp:\t2")
}
