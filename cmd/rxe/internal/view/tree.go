package view

import (
	"cmp"
	"os"
	"path/filepath"
)

// An entry is a symbolic link, a folder that may be empty, or else a file.
type entry struct {
	link   string
	folder bool
	text   string
}

// entries has them by their paths.
type entries map[string]entry

// A tree is a folder that anybody may read.
type tree struct {
	root    string
	written entries
}

// update makes the folder hold what is wanted. A reader gets a file's old text or its new one.
func (t *tree) update(wanted entries) (err error) {
	if t.written == nil {
		t.written = entries{}
	}
	for name, e := range wanted {
		if old, exists := t.written[name]; exists && old == e {
			continue
		}
		if err := t.write(filepath.Join(t.root, name), e); err != nil {
			return err
		}
		t.written[name] = e
	}
	for name := range t.written {
		if _, stays := wanted[name]; !stays {
			err = cmp.Or(err, t.remove(name, wanted))
		}
	}
	return err
}

func (t *tree) write(path string, e entry) error {
	if e.folder {
		return makeFolder(path)
	}
	draft := filepath.Join(t.root, "draft")
	_ = os.Remove(draft) // There is one only after a failure.
	err := makeFolder(filepath.Dir(path))
	if e.link != "" {
		err = cmp.Or(err, os.Symlink(e.link, draft))
	} else {
		err = cmp.Or(err, os.WriteFile(draft, []byte(e.text), 0o444), os.Chmod(draft, 0o444))
	}
	if err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// makeFolder is MkdirAll whatever the umask.
func makeFolder(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return cmp.Or(makeFolder(filepath.Dir(path)), os.Mkdir(path, 0o755), os.Chmod(path, 0o755))
}

// remove takes along the folders that it leaves empty.
func (t *tree) remove(name string, wanted entries) error {
	delete(t.written, name)
	err := os.Remove(filepath.Join(t.root, name))
	for dir := filepath.Dir(name); dir != "." && !wanted[dir].folder; dir = filepath.Dir(dir) {
		if os.Remove(filepath.Join(t.root, dir)) != nil {
			break
		}
	}
	return err
}
