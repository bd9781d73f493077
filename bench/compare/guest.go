package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	guestAddress = "192.0.2.2" // Of its eth0, which leads nowhere.
	statusMark   = "exit status "
)

// A guest is a shell in a virtual machine that has both Soft-RoCE and a loopback rxed. It boots
// when it is first needed.
type guest struct {
	script, bin string

	vm      *process
	channel *os.File
	lines   *bufio.Scanner
	broken  error
}

// inGuest runs both ends of a perftest program in the guest, on rxed or else on Soft-RoCE.
func inGuest(onRxed bool, program string, size int) probe {
	const pilot = 50
	return counted(pilot, func(r *rig, messages int) (reading, error) {
		command := strings.Join(perftestCommand(program, size, messages), " ")
		if onRxed {
			command = quote(r.program("rxe")) + " run -- " + command
		}
		server := fmt.Sprintf(`%s >/tmp/server 2>&1 & until ss -Hltn sport = %d | grep -q .; do kill -0 $! || break; done
			kill -0 $! || { cat /tmp/server; false; }`, command, port)
		if _, err := r.guest.run(r.ctx, server); err != nil {
			return nil, err
		}
		return withCores(func() (reading, error) {
			out, err := r.guest.run(r.ctx, fmt.Sprintf("%s %s && wait $! || { kill $! 2>/dev/null; false; }", command, guestAddress))
			if err != nil {
				return nil, err
			}
			return parsePerftest(out)
		})
	})
}

func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// run gives the shell a script, and returns its output.
func (g *guest) run(ctx context.Context, script string) (string, error) {
	if g.vm == nil && g.broken == nil {
		g.broken = g.boot(ctx)
	}
	if g.broken != nil {
		return "", g.broken
	}
	defer context.AfterFunc(ctx, func() { g.channel.Close() })()
	fmt.Fprintf(g.channel, "{ %s\n} </dev/null; printf '\\n%s%%d\\n' $?\n", script, statusMark) // If it fails, so does the read.
	var out strings.Builder
	for g.lines.Scan() {
		switch status, last := strings.CutPrefix(g.lines.Text(), statusMark); {
		case !last:
			fmt.Fprintln(&out, g.lines.Text())
		case status == "0":
			return out.String(), nil
		default:
			return "", fmt.Errorf("failed in the guest: %s", lastLine(out.String()))
		}
	}
	g.stop()
	g.broken = cmp.Or(context.Cause(ctx), fmt.Errorf("the guest has stopped: %s", g.vm.lastWords()))
	return "", g.broken
}

func (g *guest) boot(ctx context.Context) error {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return fmt.Errorf("make a channel to the guest: %w", err)
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "guest"), os.NewFile(uintptr(fds[1]), "guest")
	vm := &process{name: filepath.Base(g.script)}
	cmd := exec.Command(g.script, "--mtu", strconv.Itoa(jumbo.MTU), "--addr", guestAddress+"/24", "--ro", g.bin,
		"--channel", "3", "--timeout", "86400", "--", "exec 3<>/dev/channel; bash <&3 >&3 2>&3")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &vm.stdout, &vm.stderr, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	vm.Process, err = unpinned.Start(cmd)
	theirs.Close() // From here on, the guest's death ends our reads.
	if err != nil {
		ours.Close()
		return err
	}
	g.vm, g.channel, g.lines = vm, ours, bufio.NewScanner(ours)
	_, err = g.run(ctx, fmt.Sprintf(`export RXED_SOCKET=/run/rxed.sock; %s --loopback --log-level error &
		until [ -S $RXED_SOCKET ]; do kill -0 $! 2>/dev/null || break; sleep 0.1; done; [ -S $RXED_SOCKET ]`, quote(filepath.Join(g.bin, "rxed"))))
	return err
}

func (g *guest) stop() {
	if g.vm != nil {
		g.channel.Close()
		g.vm.stop()
	}
}
