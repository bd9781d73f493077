package inspect

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
	"github.com/rxed/rxed/verbs"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func rxe(t *testing.T, d rig.Daemon, args ...string) *testhost.Process {
	t.Helper()
	return testhost.Local.Start(t, testhost.Build(t, "cmd/rxe"), append(args, "--socket", d.Socket)...)
}

func refuses(t *testing.T, p *testhost.Process, words ...string) {
	t.Helper()
	if p.Wait(t) == 0 || strings.Count(p.Output(), "\n") != 1 {
		t.Fatalf("want a failure with one line, got:\n%s", p.Output())
	}
	rig.Mentions(t, p.Output(), words...)
}

// opcodesIn requires every frame of a capture to have a correct ICRC.
func opcodesIn(t *testing.T, path string) (opcodes []wire.Opcode) {
	t.Helper()
	file := rig.Must(os.Open(path))(t)
	defer file.Close()
	r := rig.Must(pcapgo.NewNgReader(file, pcapgo.DefaultNgReaderOptions))(t)
	for {
		frame, info, err := r.ReadPacketData()
		if err != nil {
			return opcodes
		}
		var e wire.Envelope
		var p wire.Packet
		if err := e.Open(frame); err != nil || !p.Decode(e.Packet) || time.Since(info.Timestamp).Abs() > time.Hour {
			t.Fatalf("frame %d, of %v: %v", len(opcodes), info.Timestamp, err)
		}
		opcodes = append(opcodes, p.Opcode)
	}
}

func TestCaptureOpensInWireshark(t *testing.T) {
	testhost.NeedTool(t, "tshark")
	d := rig.Loopback(t, 2)
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	path := filepath.Join(t.TempDir(), "roce.pcapng")
	capture := rxe(t, d, "capture", "-w", path)
	capture.WaitFor(t, "capturing on rxed0")
	refuses(t, rxe(t, d, "capture", "-w", path), "being captured already")

	rig.Everything(a, b, 0, 33, 10000)
	capture.Signal(t, syscall.SIGINT)
	capture.Success(t)

	opcodes := opcodesIn(t, path)
	rig.Mentions(t, capture.Output(), fmt.Sprintf("%d frames captured, 0 missed", len(opcodes)))
	for _, want := range []wire.Opcode{wire.SendMiddle, wire.WriteOnlyImm, wire.ReadResponseLast, wire.AtomicAcknowledge, wire.Acknowledge} {
		if !slices.Contains(opcodes, want) {
			t.Errorf("the capture has no %v", want)
		}
	}
	tshark := testhost.Local.Start(t, "tshark", "-r", path, "-Y", "infiniband.bth", "-T", "fields", "-e", "infiniband.bth.opcode")
	if tshark.Success(t); len(strings.Fields(tshark.Stdout())) != len(opcodes) {
		t.Errorf("tshark decoded %d of %d frames", len(strings.Fields(tshark.Stdout())), len(opcodes))
	}
}

func TestCaptureStopsAtItsCount(t *testing.T) {
	d := rig.Loopback(t, 1)
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	path := filepath.Join(t.TempDir(), "roce.pcapng")
	capture := rxe(t, d, "capture", "-w", path, "-c", "3")
	capture.WaitFor(t, "capturing")
	rig.Messages(a, b, 1, 2)
	if capture.Success(t); len(opcodesIn(t, path)) != 3 {
		t.Errorf("got %v, want 3 frames", opcodesIn(t, path))
	}
}

func TestStoppedCaptureMissesFramesAndHoldsUpNothing(t *testing.T) {
	d := rig.Loopback(t, 1)
	const size = 8 << 20
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{Size: size})
	capture := rxe(t, d, "capture", "-w", os.DevNull)
	capture.WaitFor(t, "capturing")
	capture.Signal(t, syscall.SIGSTOP)
	for range 6 {
		a.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: a.Range(0, size), Remote: b.MR.Remote()})
	}
	capture.Signal(t, syscall.SIGCONT)
	if d.Stats(t).Counters["capture_missed"] == 0 {
		t.Error("48 MiB were buffered for a reader that had stopped")
	}
}

func TestTransfersSurviveFaults(t *testing.T) {
	d := rig.Loopback(t, 2)
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{Size: 1 << 20, MTU: 1024})
	const flags = "--loss 3% --duplicate 5% --reorder 5% --delay 50µs --seed 7"
	rxe(t, d, append([]string{"fault"}, strings.Fields(flags)...)...).Success(t)
	rig.Mentions(t, rxe(t, d, "fault").Success(t), flags)

	rig.Everything(a, b, 0, 1, 5000, 200_000)
	before := d.Stats(t).Counters
	for _, name := range []string{"drop_injected", "injected_duplicates", "injected_reorders", "resent_pkts", "duplicate_request"} {
		if before[name] == 0 {
			t.Errorf("%s is 0", name)
		}
	}

	rig.Mentions(t, rxe(t, d, "fault", "--clear").Success(t), "no faults")
	before = d.Stats(t).Counters
	rig.Everything(a, b, 200_000)
	if after := d.Stats(t).Counters; after["drop_injected"] != before["drop_injected"] {
		t.Error("frames are still lost after --clear")
	}
}

// Datagrams are not sent again, so the same seed must lose the same ones.
func TestSeedRepeatsTheLosses(t *testing.T) {
	d := rig.Loopback(t, 1)
	dev := d.Open(t)
	survivors := func(seed string) (list []uint32) {
		options := rig.Options{QP: verbs.QPConfig{Type: verbs.UD}}
		a, b := rig.NewEnd(t, dev, options), rig.NewEnd(t, dev, options)
		to := a.Destination(b.Endpoint().GID, b.QP.QPN())
		lost := d.Stats(t).Counters["drop_injected"]
		rxe(t, d, "fault", "--loss", "50%", "--seed", seed).Success(t)
		const n = 64
		for i := range uint32(n) {
			b.Recv(0, 0, 100)
			a.Do(verbs.SendWR{Op: verbs.OpSendImm, Imm: i, To: to})
		}
		testhost.Eventually(t, "every datagram's fate", func() bool {
			var done [1]verbs.Completion
			for rig.Must(b.CQ.Poll(done[:]))(t) > 0 {
				list = append(list, done[0].Imm)
			}
			return uint64(len(list))+d.Stats(t).Counters["drop_injected"]-lost == n
		})
		return list
	}
	if first, again, other := survivors("1"), survivors("1"), survivors("2"); !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("seed 1 left %v and %v, seed 2 left %v", first, again, other)
	}
}

func TestDelayHoldsFramesBack(t *testing.T) {
	d := rig.Loopback(t, 1)
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	rxe(t, d, "fault", "--delay", "20ms").Success(t)
	start := time.Now()
	a.Do(verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, 8), Remote: b.MR.Remote()})
	if took := time.Since(start); took < 40*time.Millisecond {
		t.Errorf("a round trip took %v, less than the two delays", took)
	}
}

func TestFailQP(t *testing.T) {
	d := rig.Loopback(t, 1)
	a, b := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	a.Recv(5, 0, 8)
	rxe(t, d, "fault", "--fail-qp", fmt.Sprint(a.QP.QPN())).Success(t)
	a.ExpectEvent(verbs.Event{Type: verbs.EventQPFatal, Cause: ib.CauseInjected, QP: a.QP})
	a.Expect(verbs.Completion{ID: 5, Op: verbs.CompletedRecv, Status: verbs.StatusFlushed})
	b.ExpectState(verbs.StateRTS)
	refuses(t, rxe(t, d, "fault", "--fail-qp", fmt.Sprint(a.QP.QPN())), "is in ERR")
}

func TestBadFlags(t *testing.T) {
	d := rig.Loopback(t, 1)
	for flags, words := range map[string]string{
		"fault --loss 0.5":          "percentage",
		"fault --loss 101%":         "percentage",
		"fault --loss NaN%":         "percentage",
		"fault --delay 1m":          "use 0 to 10s",
		"fault --clear --loss 1%":   "one at a time",
		"fault --seed 3":            "add --loss",
		"fault --fail-qp 1":         "see rxe qps",
		"fault --clear -d eth9":     "see rxe devices",
		"capture":                   "write",
		"capture -w /no/such/place": "choose another file",
	} {
		refuses(t, rxe(t, d, strings.Fields(flags)...), words)
	}
}

func TestOtherUsersMayNotCaptureOrInterfere(t *testing.T) {
	testhost.NeedRoot(t)
	d := rig.Loopback(t, 1)
	a, _ := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	dir := filepath.Dir(d.Socket)
	program := filepath.Join(dir, "rxe")
	rig.Check(t, os.WriteFile(program, rig.Must(os.ReadFile(testhost.Build(t, "cmd/rxe")))(t), 0o755))
	rig.Check(t, os.Chmod(dir, 0o755))
	rig.Check(t, os.Chmod(d.Socket, 0o666))
	for _, flags := range []string{"capture -w -", "fault --loss 100%", fmt.Sprint("fault --fail-qp ", a.QP.QPN())} {
		cmd := exec.Command(program, append(strings.Fields(flags), "--socket", d.Socket)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		refuses(t, testhost.Local.StartCmd(t, cmd), "run as root")
	}
	a.ExpectState(verbs.StateRTS)
}
