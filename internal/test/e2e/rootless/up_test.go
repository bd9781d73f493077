package rootless

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestSeparateCommandsMeet(t *testing.T) {
	testhost.NeedTool(t, "ib_write_bw", "ibv_devices")
	u := newUser(t, testhost.NewHost(t))
	// The reader of a pipe that the daemon had kept would never end.
	rig.Mentions(t, u.run(t, "rxe up 7>&1 | cat"), "rxed is up;")

	server := u.start(t, "rxe run -- ib_write_bw -F -n 50")
	rig.Mentions(t, u.run(t, awaitPerftest+"; rxe run --expect-traffic -- ib_write_bw -F -n 50 localhost"), "65536")
	server.Success(t)

	server = u.start(t, "rxeperf write-bw --verify --iters 100") // It uses verbs.Open.
	server.WaitFor(t, "(?i)waiting")
	u.run(t, "rxeperf write-bw --verify --iters 100 127.0.0.1")
	server.Success(t)

	rig.Mentions(t, u.run(t, "rxe env >a; rxe env | cmp - a; export $(cat a); ibv_devices; cat /sys/class/infiniband/rxed0/ports/1/state"), "rxed0", "ACTIVE")
	u.run(t, "export $(cat a); rxe env | cmp - a")
	rig.Mentions(t, u.run(t, "export $(cat a); rxe lab 1 -- sh -c 'cat /sys/class/infiniband/rxed0/ports/1/gid_attrs/ndevs/1; grep -c WARN $RXED_LAB/0.log; true'"), "lo\n0\n")
	rig.Mentions(t, u.run(t, "rxe down; rxe down"), "rxed is down\nrxed was not up")
	u.refused(t, "rxe env", "no rxed is listening", "rxe up")
}

func TestUpComparesFlagsByWhatTheySay(t *testing.T) {
	u := newUser(t, testhost.NewHost(t))
	u.run(t, "echo RXED_ALLOW=127.0.0.9 >settings; rxe up --iface=lo --link udp --settings settings")
	rig.Mentions(t, u.run(t, "rxe up --settings=settings --link=udp --iface lo"), "up already")
	u.refused(t, "rxe up --iface lo --link udp", "other flags")

	rig.Check(t, syscall.Kill(u.processes()[0], syscall.SIGHUP))
	testhost.Eventually(t, "the settings to be read", func() bool { return strings.Contains(u.run(t, "rxe devices"), "127.0.0.9") })
	u.run(t, "rxe down")
}

func TestUpAtOnceAndAfterACrash(t *testing.T) {
	u := newUser(t, testhost.NewHost(t))
	said := u.run(t, "seq 8 | xargs -P8 -I. rxe up")
	if started, found := strings.Count(said, "is up;"), strings.Count(said, "up already"); started != 1 || found != 7 {
		t.Errorf("%d started a daemon and %d found one, want 1 and 7", started, found)
	}
	u.refused(t, "rxe up --workers 2", "other flags", "rxe down")
	u.run(t, "rxe down --kill; test -S rxed-*/rxed.sock")
	u.refused(t, "rxe devices", "no rxed is listening")
	rig.Mentions(t, u.run(t, "rxe up --workers 2; rxe devices --json"), `"workers": 2`)
	rig.Check(t, syscall.Kill(u.processes()[0], syscall.SIGSTOP))
	u.run(t, "rxe down; echo junk >"+u.ownFolder()+"/rxed.sock; rxe up; rxe down")
}

func TestRunSharesADaemonAndLetsItGo(t *testing.T) {
	a, b := testhost.Pair(t, netlab.Wire{})
	u, peer := newUser(t, a), newUser(t, b)
	const stay = " -- sh -c 'echo on $RXED_SOCKET; exec sleep 600'"
	first, second := u.start(t, "exec rxe run --iface eth0"+stay), u.start(t, "exec rxe run --iface eth0"+stay)
	first.WaitFor(t, "on "+u.ownFolder())
	second.WaitFor(t, "on "+u.ownFolder())
	third := u.start(t, "exec rxe run"+stay)
	third.WaitFor(t, "on "+u.ownFolder())
	u.refused(t, "rxe run --iface lo -- true", "not on lo")
	first.Stop(t)
	second.Stop(t)

	server := u.start(t, "rxeperf write-bw --verify --iters 100")
	server.WaitFor(t, "(?i)waiting")
	peer.run(t, "rxe run --iface eth0 -- rxeperf write-bw --verify --iters 100 "+a.IPv4.String())
	server.Success(t)
	peer.refused(t, "rxe devices", "no rxed is listening")

	third.Signal(t, syscall.SIGKILL)
	u.awaitNoProcess(t)

	rig.Mentions(t, u.run(t, "rxe run --iface eth0,lo -- rxe devices"), "rxed1")

	// rxe up makes a borrowed daemon stay, and one that it started is never let go.
	u.run(t, "rxe run --iface eth0 -- rxe up --iface eth0; rxe run --iface eth0 -- true; rxe devices; rxe down")
}

func TestRanksWithoutADaemonSayWhy(t *testing.T) {
	testhost.NeedTool(t, "mpirun")
	u := newUser(t, testhost.NewHost(t))
	p := u.start(t, "mpirun --oversubscribe -n 2 rxe run -- sleep 600")
	if p.Wait(t) == 0 {
		t.Error("it succeeded")
	}
	rig.Mentions(t, p.Output(), "each of the 2 ranks", "rxe up")
	u.refused(t, "SLURM_STEP_NUM_TASKS=3 rxe run -- true", "each of the 3 ranks")
	u.run(t, "mpirun --oversubscribe -n 4 rxe run --iface lo -- rxe devices")
}

func TestAPlantedSocketIsNotUsed(t *testing.T) {
	u := newUser(t, testhost.NewHost(t))
	socket := filepath.Join(u.ownFolder(), "rxed.sock")
	u.Start(t, programs(t)+"/rxed", "--loopback", "--socket", socket).WaitFor(t, `\bready\b`)
	rig.Check(t, os.Chmod(socket, 0o666))
	u.run(t, "rxe --socket "+socket+" devices")
	u.refused(t, "rxe devices", "no rxed is listening")
	rig.Mentions(t, u.run(t, "rxe run -- printenv RXED_SOCKET"), "rxe-run-")
	for _, command := range []string{"rxe up", "rxe down", "rxe env", "rxe run --iface lo -- true"} {
		u.refused(t, command, "belongs to user 0", "TMPDIR")
	}

	rig.Check(t, os.Chown(u.ownFolder(), nobody, nobody)) // The folder is right now, and the listener still is not.
	u.refused(t, "rxe devices", "no rxed is listening")
	rig.Check(t, os.Chmod(u.ownFolder(), 0o777))
	u.refused(t, "rxe up", "others may write")
	u.run(t, "mv rxed-* elsewhere; chmod 700 elsewhere; ln -s elsewhere "+u.ownFolder())
	u.refused(t, "rxe up", "not a folder")
}

func TestBadInput(t *testing.T) {
	u := newUser(t, testhost.NewHost(t))
	for script, want := range map[string]string{
		"TMPDIR=/usr rxe up":                                    "point TMPDIR",
		"TMPDIR=/usr rxe lab 2 -- true":                         "point TMPDIR",
		"TMPDIR=/usr rxe run --iface lo -- true":                "point TMPDIR",
		"rxe up --iface nosuch0":                                "nosuch0",
		"rxe up --workers 0":                                    "use 1 to",
		"rxe up --nonsense":                                     "--nonsense",
		"rxe up --socket /tmp/s":                                "leave out --socket",
		"rxe run --iface nosuch0 -- true":                       "nosuch0",
		"rxe run --host 0 -- true":                              "rxe lab N",
		"RXED_LAB=/nonexistent rxe stats --host 0":              "has ended",
		"rxe lab 0 -- true":                                     "use 1 to 64",
		"rxe lab -1 -- true":                                    "use 1 to 64",
		"rxe run --iface '' -- true":                            "name an interface",
		"rxe lab 2 -- rxe up 1 --host":                          "no other flags",
		"rxe lab 65 -- true":                                    "use 1 to 64",
		"rxe lab two -- true":                                   "use 1 to 64",
		"rxe lab 2":                                             "and a command",
		"rxe lab 1 -- no-such-program":                          "check the command's name",
		"RXED_WORKERS=0 rxe lab 3 -- true":                      "use 1 to",
		"rxe lab 2 -- rxe run --host 2 -- true":                 "use 0 to 1",
		"rxe lab 2 -- rxe up --host -1":                         "use 0 to 1",
		"rxe lab 2 -- rxe up --host 1 --workers 2":              "no other flags",
		"rxe lab 2 -- rxe run --host rank -- true":              "no rank",
		"rxe lab 2 -- rxe run --host 1 --iface eth9 -- true":    "leave out --iface",
		"rxe lab 2 -- rxe fault --between 0:2 --loss 1%":        "use 0 to 1",
		"rxe lab 2 -- rxe fault --between 1:1 --loss 1%":        "name two",
		"rxe lab 2 -- rxe fault --between 0,1 --loss 1%":        "two groups",
		"rxe lab 2 -- rxe fault --between 0:1":                  "add a fault",
		"rxe lab 2 -- rxe fault --from 0.0.0.0 --loss 1%":       "one of the peer's own",
		"rxe lab 2 -- rxe fault --from somewhere --delay 100us": "no IP address",
		"rxe copy /usr/rxed":                                    "that you can write to",
	} {
		u.refused(t, script, want)
	}
	u.expectNoLab(t)
}
