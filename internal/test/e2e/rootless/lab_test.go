package rootless

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func (u user) expectNoLab(t *testing.T) {
	t.Helper()
	if left := rig.Must(filepath.Glob(u.temp + "/rxe-lab-*"))(t); len(left) > 0 {
		t.Errorf("%v is still there", left)
	}
}

// inLab starts a lab, and returns the user as its commands are.
func (u user) inLab(t *testing.T, hosts string) (inside user, lab *testhost.Process) {
	t.Helper()
	lab = u.start(t, "exec env --default-signal rxe lab "+hosts+" -- sh -c 'sleep 600 & env | grep ^RXED_; echo started; exec sleep 600'")
	lab.WaitFor(t, "started")
	u.env = slices.Concat(u.env, strings.Split(lab.Stdout(), "\n")[:3])
	return u, lab
}

func TestALabCleansUpOnAnyExit(t *testing.T) {
	u := newUser(t, testhost.NewHost(t))
	if status := u.start(t, "rxe lab 64 -- sh -c 'setsid sleep 600 & rxe devices --host 63 && exit 7'").Wait(t); status != 7 {
		t.Errorf("got status %d, want the command's 7", status)
	}
	if left := u.processes(); len(left) > 0 {
		t.Errorf("%v outlived the lab", left)
	}
	u.expectNoLab(t)
	for _, s := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP, syscall.SIGKILL} {
		inside, lab := u.inLab(t, "2")
		inside.run(t, "rxe down --host 1; env -u TMPDIR rxe up --host 1; rxe down --host 0; rxe up --host 0")
		lab.Signal(t, s)
		if status := lab.Wait(t); status != 128+int(s) {
			t.Errorf("%v gave status %d", s, status)
		}
		u.awaitNoProcess(t)
		u.expectNoLab(t)
	}
}

// reaches reports whether host from can connect to host to, and move checked data.
func (u user) reaches(t *testing.T, from, to string) bool {
	t.Helper()
	server := u.start(t, "exec rxe run --host "+to+" -- rxeperf write-bw --verify --iters 20")
	server.WaitFor(t, "(?i)waiting")
	client := u.start(t, "hosts=($RXED_HOSTS); rxe run --host "+from+" -- rxeperf write-bw --verify --iters 20 ${hosts["+to+"]}")
	server.Wait(t)
	if client.Wait(t) != 0 {
		rig.Mentions(t, client.Output(), "RETRY_EXC_ERR")
		return false
	}
	return true
}

func TestPathsAndHostsOfALabFail(t *testing.T) {
	outside := newUser(t, testhost.NewHost(t))
	u, _ := outside.inLab(t, "3")
	other, _ := outside.inLab(t, "2")
	expect := func(u user, from, to string, want bool) {
		t.Helper()
		if got := u.reaches(t, from, to); got != want {
			t.Fatalf("host %s reaches %s: %v, with\n%s", from, to, got, u.run(t, "rxe fault"))
		}
	}
	u.run(t, "rxe fault --between 0:1 --loss 100%; rxe fault --between 1:2 --loss 10% --reorder 5% --delay 1ms")
	rig.Mentions(t, u.run(t, "rxe fault"), "host 0: --from 127.", "--loss 100%", "host 2: --from 127.", "--loss 10%")
	expect(u, "0", "1", false)
	expect(u, "0", "2", true)
	expect(u, "1", "2", true)
	rig.Mentions(t, u.run(t, "rxe stats --host 2"), "drop_injected")
	expect(other, "0", "1", true)
	u.run(t, "rxe fault --between 0:1 --clear")
	expect(u, "0", "1", true)

	rig.Mentions(t, u.run(t, "rxe down --host 2 --kill; rxe fault --clear"), "host 1: no faults\nhost 2: down")
	u.refused(t, "rxe run --host 2 -- true", "rxe up --host 2")
	u.run(t, "rxe up --host 2")
	expect(u, "0", "2", true)

	server := u.start(t, "exec rxeperf write-lat -D 600")
	server.WaitFor(t, "(?i)waiting")
	client := u.start(t, "exec rxe run --host 1 -- rxeperf write-lat -D 600 ${RXED_HOSTS%% *}")
	testhost.Eventually(t, "the QPs to connect", func() bool { return strings.Contains(u.run(t, "rxe qps"), "RTS") })
	rig.Mentions(t, u.run(t, "rxe down --host 0 --kill"), "host 0 is down")
	if server.Wait(t) == 0 || client.Wait(t) == 0 {
		t.Error("a transfer outlived its host")
	}
	rig.Mentions(t, server.Output(), "rxed has stopped")
	u.refused(t, "rxe run -- true", "rxe up --host 0")
}

func TestTheConnectionManagerInALab(t *testing.T) {
	testhost.NeedTool(t, "rping")
	u, _ := newUser(t, testhost.NewHost(t)).inLab(t, "3")
	server := u.start(t, "rxe run --host 2 -- rping -s -V -C 5")
	rig.Mentions(t, u.run(t, "until rxe run --host 1 -- rping -c -V -v -C 5 -a ${RXED_HOSTS##* } | grep ping-4:; do :; done"), "rdma-ping-4:")
	server.Success(t)
}

const mpirun = `mpirun -n 8 --oversubscribe --mca pml ucx --mca osc ucx --mca btl self --mca pml_ucx_tls any --mca pml_ucx_devices any \
	-x UCX_TLS=rc_verbs,ud_verbs,self -x UCX_NET_DEVICES=rxed0:1 rxe run --host rank -- `

func (u user) compile(t *testing.T, source string) {
	t.Helper()
	testhost.NeedTool(t, "mpicc", "mpirun")
	testhost.Local.Run(t, "mpicc", "-Wall", "-Wextra", "-Werror", "-o", u.temp+"/job", source)
}

func TestMPIOnEightHostsWithLoss(t *testing.T) {
	u, _ := newUser(t, testhost.NewHost(t)).inLab(t, "8")
	u.compile(t, "../dropin/testdata/mpi/mpi.c")
	t.Log(u.run(t, "rxe fault --loss 1% | sed -n 1p")) // It has the seed.
	job := u.start(t, mpirun+"./job")
	job.Timeout = 3 * time.Minute
	if said := job.Success(t); strings.Count(said, " of 8 passed") != 8 {
		t.Errorf("not all ranks passed:\n%s", said)
	}
	sockets := strings.Fields(u.run(t, "echo $RXED_LAB/*.sock"))
	for _, socket := range sockets {
		counters := rig.Daemon{Socket: socket}.Stats(t).Counters
		const payload = 3 << 20 // Each rank gets 1 MiB from a message, a put and a get.
		if counters["rcvd_bytes"] < payload || counters["drop_injected"] == 0 {
			t.Errorf("%s received %d bytes and lost %d packets", socket, counters["rcvd_bytes"], counters["drop_injected"])
		}
	}
	if len(sockets) != 8 {
		t.Errorf("the hosts are %v", sockets)
	}
}

func TestMPIFailsCleanlyUnderAPartition(t *testing.T) {
	outside := newUser(t, testhost.NewHost(t))
	u, lab := outside.inLab(t, "8")
	u.compile(t, "testdata/rounds.c")
	job := u.start(t, "UCX_RC_TIMEOUT=200ms "+mpirun+"./job")
	job.Timeout = 3 * time.Minute
	job.WaitFor(t, "round 3 is right")
	u.run(t, "rxe fault --between 0-3:4-7 --loss 100%")
	if job.Wait(t) == 0 || strings.Contains(job.Output(), "wrong sum") {
		t.Error("the job did not fail, or took a wrong result")
	}
	rig.Mentions(t, job.Output(), "retry counter exceeded")
	testhost.Eventually(t, "the hosts to free the job's QPs", func() bool {
		return u.run(t, "for host in $RXED_HOSTS; do rxe qps --json --host $host; done") == strings.Repeat("[]\n", 8)
	})
	lab.Stop(t)
	outside.expectNoLab(t)
}
