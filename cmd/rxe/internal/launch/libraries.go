package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const preload = "librxed-paths.so"

// findLibraries returns the folder of the drop-in libraries: bin/lib beside bin/rxe in a checkout,
// or PREFIX/lib/rxed beside PREFIX/bin/rxe.
func findLibraries() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("find rxe's own path: %w; mount /proc", err)
	}
	built, installed := filepath.Join(program, "../lib"), filepath.Join(program, "../../lib/rxed")
	for _, dir := range []string{built, installed} {
		missing := func(name string) bool {
			_, err := os.Stat(filepath.Join(dir, name))
			return err != nil
		}
		if !slices.ContainsFunc([]string{"libibverbs.so.1", "librdmacm.so.1", preload}, missing) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("the drop-in libraries are in neither %s nor %s; install a C compiler and rdma-core's headers "+
		"(apt install gcc libibverbs-dev librdmacm-dev), and run make build", built, installed)
}

// environment returns this process's, changed so that programs load the libraries and find the daemon.
func environment(libraries, root, socket string) []string {
	preloaded := filepath.Join(libraries, preload)
	if strings.Contains(preloaded, " ") { // LD_PRELOAD has no quoting, but is searched for too.
		preloaded = preload
	}
	return append(os.Environ(),
		prepend("LD_LIBRARY_PATH", libraries), prepend("LD_PRELOAD", preloaded), "RXED_ROOT="+root, "RXED_SOCKET="+socket)
}

func prepend(variable, item string) string {
	if rest := os.Getenv(variable); rest != "" {
		item += ":" + rest
	}
	return variable + "=" + item
}
