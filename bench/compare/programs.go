package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rxed/rxed/internal/netlab"
)

// The peers of the sections on unmodified programs.
const (
	onPrivateDevice = "perftest on rxed's private device"
	ofOneUser       = "perftest on rxed on UDP"
	ofAnotherUser   = "perftest on another user's rxed on UDP"
)

// Commands that start a program with fewer rights.
var (
	// withoutCapabilities keeps the user. A daemon reaches by its pid only a client that has no more than itself.
	withoutCapabilities = words("setpriv --bounding-set -all --inh-caps -all")
	// asServiceUser is like the systemd unit.
	asServiceUser = words("setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps +net_admin --ambient-caps +net_admin")
)

// programSection is Debian's perftest between two hosts, at an MTU of 1500.
func programSection() section {
	s := section{name: "programs", precise: true}
	on := func(p probe) probe { return over(ethernet, p) }
	const writes, smallWrites, delay = "ib_write_bw, 64 KiB", "ib_write_bw, 64 B", "ib_send_lat, 64 B"
	put := s.add(writes, ucxPut, gbps, on(ucx("ucp_put_bw", bulk)))
	s.aim(s.feature(ratio(s.add(writes, ofOneUser, gbps, on(perftest(nil, "ib_write_bw", bulk))), put, gbps)), atLeast, 0.85)
	s.aim(ratio(s.add(writes, ofAnotherUser, gbps, on(perftest(asServiceUser, "ib_write_bw", bulk))), put, gbps), atLeast, 0.6)
	s.add("ib_read_bw, 64 KiB", ofOneUser, gbps, on(perftest(nil, "ib_read_bw", bulk)))

	put = s.add(smallWrites, ucxPut, mpps, on(ucx("ucp_put_bw", small)))
	s.aim(s.feature(ratio(s.add(smallWrites, ofOneUser, mpps, on(perftest(nil, "ib_write_bw", small))), put, mpps)), atLeast, 2.5)
	s.add(smallWrites, ofAnotherUser, mpps, on(perftest(asServiceUser, "ib_write_bw", small)))

	s.feature(ratio(s.add(delay, ofOneUser, latency, on(perftest(nil, "ib_send_lat", small))), s.add(delay, ucxTag, latency, on(ucx("tag_lat", small))), latency))
	s.add("ib_write_lat, 64 B", ofOneUser, latency, on(perftest(nil, "ib_write_lat", small)))
	return s
}

// privateSection is both ends of perftest under one rxe run, with all the machine's CPUs.
func privateSection() section {
	s := section{name: "private"}
	tcp := s.add("a stream, 64 KiB", plainTCP, gbps, iperfWith(plainLoopback, bulk))
	for _, program := range []string{"ib_write_bw", "ib_read_bw"} {
		s.aim(s.feature(ratio(s.add(program+" on one host, 64 KiB", onPrivateDevice, gbps, privately(program, bulk)), tcp, gbps)), above, 1)
	}
	for _, program := range []string{"ib_write_bw", "ib_send_bw"} {
		s.add(program+" on one host, 64 B", onPrivateDevice, mpps, privately(program, small))
	}
	return s
}

// perftest runs one of its programs between two daemons, which a command may start as another user.
func perftest(daemonUser []string, program string, size int) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		client, server, err := plainPair(r)
		if err != nil {
			return nil, err
		}
		rxe, err := r.serveAs(daemonUser, client, server)
		if err != nil {
			return nil, err
		}
		command := slices.Concat(rxe, perftestCommand(program, size, messages))
		return r.exchange(client, server, append(slices.Clip(command), server.IPv4.String()), command, parsePerftest)
	})
}

// serveAs is serve with a command that changes the user, or nil. It returns how to start a client.
// The programs are copied, since without root's rights they may be out of reach.
func (r *rig) serveAs(user []string, hosts ...*host) (rxe []string, err error) {
	folder, err := r.publicFolder()
	if err != nil {
		return nil, err
	}
	if _, err := r.output(unpinned, "cp", "-RP", r.program("rxed"), r.program("rxe"), r.program("lib"), folder); err != nil {
		return nil, err
	}
	for i, h := range hosts {
		h.socket = filepath.Join(folder, fmt.Sprint("socket", i))
		flags := words("--log-level error --iface %s %s", netlab.Iface, r.linkFlag())
		if h.daemon, err = r.start(h, slices.Concat(user, []string{filepath.Join(folder, "rxed")}, flags)); err != nil {
			return nil, err
		}
		if err := r.awaitDaemon(h); err != nil {
			return nil, err
		}
	}
	rxe = []string{filepath.Join(folder, "rxe"), "run", "--"}
	if user == nil {
		rxe = slices.Concat(withoutCapabilities, rxe)
	}
	return rxe, nil
}

// publicFolder returns a folder that every user can write to, until the rig is closed.
func (r *rig) publicFolder() (string, error) {
	folder, err := os.MkdirTemp("", "rxed-bench-")
	if err != nil {
		return "", err
	}
	r.folders = append(r.folders, folder)
	return folder, os.Chmod(folder, 0o777|os.ModeSticky)
}

// privately runs both ends of a perftest program on the private device of one rxe run.
func privately(program string, size int) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		h, _, err := plainLoopback(r)
		if err != nil {
			return nil, err
		}
		folder, err := r.publicFolder()
		if err != nil {
			return nil, err
		}
		h.cpu = unpinned.cpu
		command := strings.Join(perftestCommand(program, size, messages), " ")
		script := fmt.Sprintf(`%s >/dev/null & until ss -Hltn sport = %d | grep -q .; do kill -0 $! || exit; done
			%[1]s %[3]v && wait $!`, command, port, localhost)
		// With its own /run and runtime folder, rxe finds no daemon of this machine.
		hide := `mount -t tmpfs none /run && exec "$@"`
		return r.timed(h, []string{"XDG_RUNTIME_DIR=" + folder, "unshare", "--mount", "sh", "-c", hide, "sh", r.program("rxe"), "run", "--", "sh", "-c", script}, parsePerftest)
	})
}
