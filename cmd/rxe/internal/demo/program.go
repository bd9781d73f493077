package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rxed/rxed/internal/netlab"
)

const stopTime = 10 * time.Second

// A program is one of the project's, running in a host.
type program struct {
	*netlab.Process
	name           string
	stdout, stderr bytes.Buffer
}

// find looks for a program beside this one, and then on the PATH.
func find(name string) (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%w; put it beside rxe, as make build does", err)
	}
	return path, nil
}

func (h *host) start(path string, args ...string) (p *program, err error) {
	p = &program{name: filepath.Base(path)}
	cmd := exec.Command(path, args...)
	cmd.Env = append(os.Environ(), "RXED_SOCKET="+h.socket)
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C reaches only the demo, which stops things in order.
	if p.Process, err = h.Start(cmd, h.cpus...); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *program) stop() { _ = p.Stop(stopTime) } // failure has the outcome.

// failure waits for the program. If it failed, the error is its last line.
func (p *program) failure() error {
	err := p.Wait()
	if err == nil {
		return nil
	}
	text := strings.TrimSpace(p.stderr.String())
	if last := text[strings.LastIndexByte(text, '\n')+1:]; strings.HasPrefix(last, p.name+":") {
		return errors.New(last)
	}
	return fmt.Errorf("%s: %w", p.name, err)
}

// awaitSuccess waits until all the programs have succeeded, or one has failed.
func awaitSuccess(ctx context.Context, programs ...*program) error {
	outcomes := make(chan error, len(programs))
	for _, p := range programs {
		go func() { outcomes <- p.failure() }()
	}
	for range programs {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
