package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/rxed/rxed/internal/netlab"
)

const (
	mpiOnRxed = "Open MPI on rxed on UDP"
	mpiOnTCP  = "Open MPI on TCP"
)

//go:embed testdata/mpi.c
var mpiSource []byte

// remoteShell stands in for ssh. Open MPI tells hosts apart by their names, so it sets one.
const remoteShell = `#!/bin/sh
shift
exec nsenter --net --target %d unshare --uts taskset -c %d env RXED_SOCKET=%s sh -c "hostname other; $*"
`

// mpiSection is Debian's Open MPI with a rank on each of two hosts, at an MTU of 1500.
func mpiSection() section {
	s := section{name: "mpi"}
	for _, test := range []string{"pingpong", "allreduce"} {
		for _, size := range []int{small, mebibyte} {
			work := fmt.Sprintf("MPI %s, %s", test, sizeName(size))
			ours := s.add(work, mpiOnRxed, latency, over(ethernet, mpi(true, test, size)))
			times := s.feature(ratio(ours, s.add(work, mpiOnTCP, latency, over(ethernet, mpi(false, test, size))), latency))
			if test == "pingpong" && size == mebibyte {
				s.aim(times, atMost, 1/0.7)
			}
		}
	}
	return s
}

func mpi(onRxed bool, test string, size int) probe {
	return func(r *rig) (reading, error) {
		client, server, err := forTCP(r, plainPair)
		if err != nil {
			return nil, err
		}
		transport := words("--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include %s", netlab.Iface)
		if onRxed {
			rxe, err := r.serveAs(nil, client, server)
			if err != nil {
				return nil, err
			}
			transport = append(words(`--mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any
				-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=rxed0:1`), rxe...)
		}
		job, shell, err := r.prepareMPI(server)
		if err != nil {
			return nil, err
		}
		launch := words("mpirun --allow-run-as-root --bind-to none --mca plm_rsh_agent %s --host %v,%v", shell, client.IPv4, server.IPv4)
		got, err := r.timed(client, slices.Concat(launch, transport, words("%s %s %d %g", job, test, size, r.length.Seconds())), parseJSON)
		if err != nil {
			return nil, err
		}
		return got, client.expectSent(8 * size) // A run has at least 16 rounds.
	}
}

// prepareMPI builds the job, and the shell that starts a rank on another host.
func (r *rig) prepareMPI(other *host) (job, shell string, err error) {
	folder, err := r.publicFolder()
	if err != nil {
		return "", "", err
	}
	anchor, err := r.start(other, words("sleep 86400"))
	if err != nil {
		return "", "", err
	}
	job, shell = filepath.Join(folder, "job"), filepath.Join(folder, "shell")
	script := fmt.Appendf(nil, remoteShell, anchor.PID(), other.cpu, other.socket)
	if err := cmp.Or(os.WriteFile(shell, script, 0o755), os.WriteFile(job+".c", mpiSource, 0o644)); err != nil {
		return "", "", err
	}
	_, err = r.output(unpinned, words("mpicc -O2 -Wall -Wextra -Werror -o %s %[1]s.c", job)...)
	return job, shell, err
}
