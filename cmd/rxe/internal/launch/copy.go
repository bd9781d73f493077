package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// CopyInstallation puts the programs and libraries under a prefix, from which they run. Those that
// are running there already go on undisturbed.
func CopyInstallation(prefix string) error {
	libraries, err := findLibraries()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	files, err := os.ReadDir(libraries)
	for _, file := range files {
		if err == nil && strings.HasPrefix(file.Name(), "lib") {
			err = copyInto(filepath.Join(prefix, "lib/rxed"), filepath.Join(libraries, file.Name()))
		}
	}
	for _, name := range []string{"rxed", "rxeperf", "rxe"} {
		if err == nil {
			err = copyInto(filepath.Join(prefix, "bin"), filepath.Join(self, "..", name))
		}
	}
	if err != nil {
		return fmt.Errorf("%w; name a folder that you can write to, and keep rxed and rxeperf beside rxe", err)
	}
	return nil
}

// copyInto keeps a symbolic link as one, or a library would be loaded twice.
func copyInto(dir, source string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	draft := filepath.Join(dir, ".draft")
	_ = os.Remove(draft) // There is one only after a failure.
	target, err := os.Readlink(source)
	if err == nil {
		err = os.Symlink(target, draft)
	} else {
		err = copyProgram(draft, source)
	}
	if err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(dir, filepath.Base(source)))
}

func copyProgram(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
