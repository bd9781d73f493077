package testhost

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
)

// programs holds what this test binary has built.
var programs struct {
	sync.Mutex
	dir   string            // set by Main
	built map[string]string // path by name
}

// Main runs a package's tests and then removes the programs that they built. A package that
// builds programs or boots a guest calls it from TestMain.
func Main(m *testing.M) {
	dir, err := os.MkdirTemp("", "rxed-test-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = os.Chmod(dir, 0o755) // Some tests run the programs as another user.
	}
	if err == nil {
		// With the race detector, a program otherwise sleeps for a second before it exits.
		err = os.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
	}
	if err != nil {
		panic(err)
	}
	programs.dir, programs.built = dir, map[string]string{}
	m.Run()
}

// Build returns the path of one of the project's programs, such as "cmd/rxed", building it on
// first use. It has the race detector if the test has.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	if !Race() {
		return BuildPlain(t, pkg)
	}
	return goBuild(t, "race", pkg, "-race")
}

// BuildPlain is [Build] without the race detector, which is too slow for a guest.
func BuildPlain(t testing.TB, pkg string) string {
	t.Helper()
	return goBuild(t, "plain", pkg)
}

func goBuild(t testing.TB, kind, pkg string, flags ...string) string {
	t.Helper()
	NeedTool(t, "go")
	return buildOnce(t, path.Join(kind, pkg), func(out string) *exec.Cmd {
		// Git refuses to describe another user's checkout, as happens under sudo.
		args := slices.Concat([]string{"build", "-buildvcs=false", "-o", out}, flags, []string{"./" + pkg})
		return exec.Command("go", args...)
	})
}

// buildOnce runs a compiler in the module's root, unless an earlier call has made name.
func buildOnce(t testing.TB, name string, compiler func(out string) *exec.Cmd) string {
	t.Helper()
	programs.Lock()
	defer programs.Unlock()
	if programs.dir == "" {
		t.Fatal("this package needs: func TestMain(m *testing.M) { testhost.Main(m) }")
	}
	if out, ok := programs.built[name]; ok {
		return out
	}
	out := filepath.Join(programs.dir, name)
	check(t, os.MkdirAll(filepath.Dir(out), 0o755))
	cmd := compiler(out)
	cmd.Dir = ModuleRoot(t)
	if text, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, text)
	}
	programs.built[name] = out
	return out
}

// Race reports whether the test was built with the race detector.
func Race() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// ModuleRoot returns the top folder of the checkout.
func ModuleRoot(t testing.TB) string {
	t.Helper()
	root, err := moduleRoot()
	check(t, err)
	return root
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})
