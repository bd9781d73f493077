package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rxed/rxed/internal/netlab"
)

const (
	// port is where every server listens. Each has a namespace of its own.
	port      = 18515
	stopGrace = 2 * time.Second
)

// A process is a program on a host. Its output may be read once it has exited.
type process struct {
	*netlab.Process
	name           string
	stdout, stderr bytes.Buffer
}

// start runs a command until the rig is closed. Words of the form NAME=VALUE may lead it.
func (r *rig) start(h *host, command []string) (p *process, err error) {
	env := append(os.Environ(), "LC_ALL=C", "RXED_SOCKET="+h.socket)
	for ; !filepath.IsAbs(command[0]) && strings.Contains(command[0], "="); command = command[1:] {
		env = append(env, command[0])
	}
	p = &process{name: filepath.Base(command[0])}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, &p.stdout, &p.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C reaches only us, and we stop things in order.
	if p.Process, err = h.Start(cmd, h.cpus()...); err != nil {
		return nil, err
	}
	r.processes = append(r.processes, p)
	return p, nil
}

// unpinned stands for the machine itself, with all its CPUs.
var unpinned = &host{cpu: -1}

func (h *host) cpus() []int {
	if h.cpu == unpinned.cpu {
		return nil
	}
	return []int{h.cpu}
}

func (p *process) stop() { _ = p.Stop(stopGrace) } // Whoever needed its outcome has taken it.

// lastWords returns the last line of a process that has exited, preferring standard error.
func (p *process) lastWords() string {
	return cmp.Or(lastLine(p.stderr.String()), lastLine(p.stdout.String()), fmt.Sprint("status ", p.Status()))
}

// lastLine skips the rules that perftest draws.
func lastLine(text string) string {
	text = strings.TrimRight(text, "- \t\n")
	return strings.Join(strings.Fields(text[strings.LastIndexByte(text, '\n')+1:]), " ")
}

// output runs a command to its end, and returns what it has printed.
func (r *rig) output(h *host, command ...string) (string, error) {
	p, err := r.start(h, command)
	if err != nil {
		return "", err
	}
	select {
	case <-p.Done():
	case <-r.ctx.Done():
		return "", fmt.Errorf("%s: %w", p.name, context.Cause(r.ctx))
	}
	if p.Wait() != nil {
		return "", fmt.Errorf("%s failed: %s", p.name, p.lastWords())
	}
	return p.stdout.String(), nil
}

// A parser finds the figures in what a program has printed.
type parser func(output string) (reading, error)

// timed runs a command, and adds to its figures how busy the CPUs were meanwhile.
func (r *rig) timed(h *host, command []string, parse parser) (reading, error) {
	return withCores(func() (reading, error) {
		out, err := r.output(h, command...)
		if err != nil {
			return nil, err
		}
		return parse(out)
	})
}

// exchange starts a server, and once that listens, times its client.
func (r *rig) exchange(client, server *host, clientCommand, serverCommand []string, parse parser) (reading, error) {
	p, err := r.start(server, serverCommand)
	if err != nil {
		return nil, err
	}
	if err := r.await(server.listens, p); err != nil {
		return nil, err
	}
	return r.timed(client, clientCommand, parse)
}

// listens reports whether anything on the host listens on the port.
func (h *host) listens() bool {
	var sockets []*netlink.Socket
	_ = h.Do(func() error { // After an error, the caller asks again until its time is up.
		v4, errA := netlink.SocketDiagTCP(syscall.AF_INET)
		v6, errB := netlink.SocketDiagTCP(syscall.AF_INET6)
		sockets = slices.Concat(v4, v6)
		return cmp.Or(errA, errB)
	})
	return slices.ContainsFunc(sockets, func(s *netlink.Socket) bool { return s.State == netlink.TCP_LISTEN && s.ID.SourcePort == port })
}

// words formats a command line and splits it at spaces.
func words(format string, args ...any) []string { return strings.Fields(fmt.Sprintf(format, args...)) }
