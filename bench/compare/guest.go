package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const statusMark = "exit status "

// The guest has a veth pair for each peer, since both need UDP port 4791. Its hosts are network namespaces,
// named after the peer's device and the CPU that they run on.
const (
	guestServer = "192.0.2.2"
	guestSetUp  = `for peer in rxe rxed; do
			ip netns add ${peer}0 && ip netns add ${peer}1 || exit
			ip link add ${peer}0 netns ${peer}0 type veth peer name ${peer}1 netns ${peer}1 || exit
			for cpu in 0 1; do
				host=$peer$cpu
				ip -n $host address add 192.0.2.$((cpu + 1))/24 dev $host && ip -n $host link set $host up && ip -n $host link set lo up || exit
			done
		done
		on() { nsenter --net=/run/netns/$1 taskset -c ${1: -1} env RXED_SOCKET=/run/$1.sock "${@:2}"; }
		for cpu in 0 1; do
			on rxe$cpu rdma link add rxe$cpu type rxe netdev rxe$cpu || exit
			on rxed$cpu %s --iface rxed$cpu --link udp --log-level error &
			until [ -S /run/rxed$cpu.sock ]; do kill -0 $! || exit; sleep 0.1; done
		done`
)

// guestSection is perftest on rxed and on Soft-RoCE, between two hosts inside one guest, at an MTU of 1500.
func guestSection() section {
	s := section{name: "guest", slow: true, stretch: 2}
	both := func(program string, size int, m metric) quantity {
		work := fmt.Sprintf("%s in a guest, %s", program, sizeName(size))
		return ratio(s.add(work, viaUDP, m, inGuest(true, program, size)), s.add(work, softRoCE, m, inGuest(false, program, size)), m)
	}
	s.aim(both("ib_write_bw", bulk, gbps), above, 1)
	s.aim(both("ib_write_bw", small, mpps), above, 1)
	both("ib_send_lat", small, latency)
	return s
}

// A guest is a shell in a virtual machine that has both Soft-RoCE and rxed. It boots when it is first needed.
type guest struct {
	script, bin string

	vm      *process
	channel *os.File
	lines   *bufio.Scanner
	broken  error
}

// inGuest runs both ends of a perftest program in the guest, on rxed or else on Soft-RoCE.
func inGuest(onRxed bool, program string, size int) probe {
	const pilot = 150 // More than perftest keeps outstanding.
	return counted(pilot, func(r *rig, messages int) (reading, error) {
		command := strings.Join(perftestCommand(program, size, messages), " ")
		on := func(cpu int) string {
			if onRxed {
				return fmt.Sprintf("on rxed%d %s %s run -- %s", cpu, strings.Join(withoutCapabilities, " "), quote(r.program("rxe")), command)
			}
			return fmt.Sprintf("on rxe%d %s -d rxe%[1]d", cpu, command)
		}
		server := fmt.Sprintf(`%s >/tmp/server 2>&1 &
			until ip -all netns exec ss -Hltn sport = %d | grep -q LISTEN; do kill -0 $! || break; done
			kill -0 $! || { cat /tmp/server; false; }`, on(serverCPU), port)
		if _, err := r.guest.run(r.ctx, server); err != nil {
			return nil, err
		}
		return withCores(func() (reading, error) {
			out, err := r.guest.run(r.ctx, fmt.Sprintf("%s %s && wait $! || { kill $! 2>/dev/null; false; }", on(clientCPU), guestServer))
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
	cmd := exec.Command(g.script, "--kernel", "softroce", "--cpus", "2", "--ro", g.bin,
		"--channel", "3", "--timeout", "86400", "--", "exec 3<>/dev/channel; bash <&3 >&3 2>&3")
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = &vm.stdout, &vm.stderr, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	vm.Process, err = unpinned.Start(cmd)
	theirs.Close() // From here on, the guest's death ends our reads.
	if err != nil {
		ours.Close()
		return err
	}
	g.vm, g.channel, g.lines, g.broken = vm, ours, bufio.NewScanner(ours), nil
	_, err = g.run(ctx, fmt.Sprintf(guestSetUp, quote(filepath.Join(g.bin, "rxed"))))
	return err
}

func (g *guest) stop() {
	if g.vm != nil {
		g.channel.Close()
		g.vm.stop()
	}
}
