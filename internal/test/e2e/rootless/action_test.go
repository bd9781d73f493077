package rootless

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

var inputReference = regexp.MustCompile(`^\$\{\{ inputs\.(\w+) \}\}$`)

// actionStep returns the script of the action in a folder, and the environment that a runner would give it.
func actionStep(t *testing.T, dir, temp string, with map[string]string) (script string, env []string) {
	t.Helper()
	var action struct {
		Inputs map[string]struct{ Default string }
		Runs   struct {
			Steps []struct {
				Run string
				Env map[string]string
			}
		}
	}
	rig.Check(t, yaml.Unmarshal(rig.Must(os.ReadFile(dir+"/action.yml"))(t), &action))
	inputs := map[string]string{}
	for name, input := range action.Inputs {
		inputs[name] = input.Default
	}
	maps.Copy(inputs, with)
	env = []string{"GITHUB_ACTION_PATH=" + dir, "RUNNER_TEMP=" + temp, "GITHUB_PATH=" + temp + "/path", "GITHUB_ENV=" + temp + "/env"}
	for name, value := range action.Runs.Steps[0].Env {
		env = append(env, name+"="+inputs[inputReference.FindStringSubmatch(value)[1]])
	}
	return action.Runs.Steps[0].Run, env
}

func TestAction(t *testing.T) {
	testhost.NeedTool(t, "go", "ibv_devinfo")
	u := newUser(t, testhost.NewHost(t))
	u.env = append(u.env, "PATH=/usr/bin:/bin")
	source := filepath.Join(testhost.ModuleRoot(t), "deploy/action")

	// The build is this user's, who has Go's caches. It gives the archive for the rest.
	built := t.TempDir()
	script, env := actionStep(t, source, built, map[string]string{"up": "false"})
	build := testhost.Local.Start(t, "env", append(env, "bash", "-c", script)...)
	build.Timeout = 5 * testhost.Patience
	build.Success(t)
	testhost.Local.Run(t, "tar", "-C", built, "-cf", u.temp+"/rxed.tar.gz", "-I", "gzip -1", "rxed")

	rig.Check(t, os.CopyFS(u.temp+"/deploy/action", os.DirFS(source)))
	step := func(with map[string]string) (user, string) {
		runner := u
		script, env := actionStep(t, u.temp+"/deploy/action", u.temp, with)
		runner.env = slices.Concat(u.env, env)
		return runner, script
	}
	for want, with := range map[string]map[string]string{
		"write true or false": {"env": "yes"},
		"need a daemon":       {"env": "true", "up": "false"},
		"there is no file":    {"archive": "missing.tar.gz"},
	} {
		runner, script := step(with)
		runner.refused(t, script, want)
	}
	runner, script := step(map[string]string{"archive": "rxed.tar.gz", "flags": "--iface lo\n--workers 2", "env": "true"})
	runner.run(t, script)

	u.env = append(u.env, strings.Fields(u.run(t, `cat env; echo "PATH=$(cat path):$PATH"`))...)
	rig.Mentions(t, u.run(t, "ibv_devinfo; rxe devices --json; rxe down"), "PORT_ACTIVE", `"workers": 2`, `"interface": "lo"`)
}
