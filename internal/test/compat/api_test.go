//go:build compat

package compat

import (
	"flag"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

var apidiff = flag.String("apidiff", "apidiff", "the `path` of golang.org/x/exp/cmd/apidiff")

// A build has each public package's export data in api/IMPORT_PATH/export.
func TestGoAPI(t *testing.T) {
	packages := 0
	rig.Check(t, fs.WalkDir(os.DirFS(release.path("api")), ".", func(file string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		packages++
		if _, err := os.Stat(today.path("api", file)); err != nil {
			t.Errorf("package %s: removed", path.Dir(file))
			return nil
		}
		breaks := testhost.Local.Run(t, *apidiff, "-incompatible", release.path("api", file), today.path("api", file))
		if strings.TrimSpace(breaks) != "" {
			t.Errorf("package %s:\n%s", path.Dir(file), breaks)
		}
		return nil
	}))
	if packages == 0 {
		t.Error("the release's build has no packages")
	}
	t.Log(packages, "packages")
}
