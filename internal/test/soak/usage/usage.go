// Package usage measures what a process holds, for tests that look for leaks.
package usage

import (
	"bytes"
	"errors"
	"fmt"
	"os"
)

// Usage is what a process holds at one moment.
type Usage struct {
	Descriptors    int
	Mappings       int
	SharedMappings int // Those of queues, doorbells and allocated regions.
	HeapKiB        int // Resident memory that is no file's.
}

// Of measures a process.
func Of(pid int) (Usage, error) {
	dir := fmt.Sprint("/proc/", pid)
	fds, fdsErr := os.ReadDir(dir + "/fd")
	maps, mapsErr := os.ReadFile(dir + "/maps")
	status, statusErr := os.ReadFile(dir + "/status")
	u := Usage{
		Descriptors: len(fds), Mappings: bytes.Count(maps, []byte("\n")), SharedMappings: bytes.Count(maps, []byte("/memfd:")),
	}
	_, heap, _ := bytes.Cut(status, []byte("RssAnon:"))
	_, heapErr := fmt.Sscan(string(heap), &u.HeapKiB)
	if err := errors.Join(fdsErr, mapsErr, statusErr, heapErr); err != nil {
		return u, fmt.Errorf("measure process %d: %w", pid, err)
	}
	return u, nil
}
