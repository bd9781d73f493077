package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// preloads are loaded into every program. Only that beats a DT_RPATH.
var preloads = []string{"librxed-paths.so", "libibverbs.so.1", "librdmacm.so.1"}

// listSeparators part the loader's lists of paths, which have no quoting.
const listSeparators = " :;"

// findLibraries returns the folder of the drop-in libraries: bin/lib beside bin/rxe in a checkout,
// or PREFIX/lib/rxed beside PREFIX/bin/rxe.
func findLibraries() (string, error) {
	program, err := ownPath()
	if err != nil {
		return "", err
	}
	built, installed := filepath.Join(program, "../lib"), filepath.Join(program, "../../lib/rxed")
	for _, dir := range []string{built, installed} {
		missing := func(name string) bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err != nil
		}
		if !slices.ContainsFunc(preloads, missing) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the drop-in libraries are in neither %s nor %s; install a C compiler and rdma-core's headers "+
		"(apt install gcc libibverbs-dev librdmacm-dev), and run make build", built, installed)
}

// environment returns this process's, changed so that programs load the libraries and find the daemon.
func environment(libraries, root, socket string) ([]string, error) {
	if strings.ContainsAny(libraries, listSeparators) {
		link := filepath.Join(root, "lib")
		if err := os.Symlink(libraries, link); err != nil {
			return nil, err
		}
		libraries = link
	}
	preloaded := libraries + "/" + strings.Join(preloads, ":"+libraries+"/")
	return append(os.Environ(),
		prepend("LD_LIBRARY_PATH", libraries), prepend("LD_PRELOAD", preloaded), "RXED_ROOT="+root, "RXED_SOCKET="+socket), nil
}

func prepend(variable, item string) string {
	old := os.Getenv(variable)
	switch {
	case old == "":
		return variable + "=" + item
	case strings.HasPrefix(old+":", item+":"):
		return variable + "=" + old
	default:
		return variable + "=" + item + ":" + old
	}
}
