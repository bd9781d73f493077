package daemon

import (
	"fmt"
	"math"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"
)

// admit opens a private socket to a group. The mode changes last, so that the group which the
// file was born with never gets in.
func admit(path, group string) error {
	gid, err := groupID(group)
	if err != nil {
		return err
	}
	pinned, err := pinSocket(path)
	if err != nil {
		return fmt.Errorf("open %s: %w; keep the socket in a folder that only rxed writes to", path, err)
	}
	defer pinned.Close()
	name := fmt.Sprint("/proc/self/fd/", pinned.Fd())
	if err = unix.Chown(name, -1, gid); err == nil {
		err = unix.Chmod(name, 0o660)
	}
	if err != nil {
		return fmt.Errorf("give the socket to group %s: %w; run rxed as root or as a member of that group", group, err)
	}
	return nil
}

// pinSocket holds on to the file at a path, where someone else might put a symbolic link.
func pinSocket(path string) (*os.File, error) {
	f, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || info.Mode().Type() != os.ModeSocket {
		_ = f.Close()
		return nil, unix.ENOTSOCK
	}
	return f, nil
}

func groupID(group string) (int, error) {
	number := group
	found, lookupErr := user.LookupGroup(group)
	if lookupErr == nil {
		number = found.Gid
	}
	gid, err := strconv.ParseUint(number, 10, 32)
	if err != nil || gid == math.MaxUint32 { // To chown, the largest number means no change.
		return 0, fmt.Errorf("--group: %w; create it (groupadd), or give a group's number", lookupErr)
	}
	return int(gid), nil
}
