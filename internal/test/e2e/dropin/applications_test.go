package dropin

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

const fioSize = 2 << 20

// sendWithFio has one fio send a pattern, and returns the other, which expects one. Both have ended.
//
// fio forbids its QP to wait for a receive, so its server posts them all at once, and its client
// pauses for half a second. If that was not enough, this starts again.
func sendWithFio(t *testing.T, a, b node, sent, expected string) (server *testhost.Process) {
	t.Helper()
	job := fmt.Sprint("--name=job --thread --ioengine=rdma --port=7500 --bs=64k --iodepth=32 --verify=pattern --verify_state_save=0 --size=", fioSize)
	testhost.Eventually(t, "fio's server to be in time", func() bool {
		testhost.Eventually(t, "the last server to be forgotten", func() bool { return a.Stats(t).Objects["cm_records"] == 0 })
		server = a.Start(t, "fio", strings.Fields(job+" --rw=read --verify_pattern="+expected)...)
		testhost.Eventually(t, "the server to take its port", func() bool { return a.Stats(t).Objects["cm_records"] > 0 })
		client := b.Start(t, "fio", strings.Fields(job+" --rw=write --verb=send --do_verify=0 --verify_pattern="+sent+" --hostname="+a.IPv4.String())...)
		client.Wait(t)
		early := strings.Contains(client.Output(), "RNR retry") || strings.Contains(client.Output(), "EVENT_REJECTED")
		if early {
			server.Signal(t, syscall.SIGKILL)
		}
		server.Wait(t)
		return !early
	})
	return server
}

func TestFio(t *testing.T) {
	t.Run("the pattern arrives", func(t *testing.T) {
		a, b := twoNodes(t)
		rig.Mentions(t, sendWithFio(t, a, b, "0x0123456789abcd", "0x0123456789abcd").Success(t), "err= 0", "io=2048KiB")
		if got := a.received(t); got < fioSize {
			t.Errorf("%d bytes went through rxed, want at least %d", got, fioSize)
		}
	})
	t.Run("another would be noticed", func(t *testing.T) {
		a, b := twoNodes(t)
		rig.Mentions(t, sendWithFio(t, a, b, "0x0123456789abcd", "0x0123456789abce").Output(), "got pattern 'cd', wanted 'ce'")
	})
}

func TestQEMUMigration(t *testing.T) {
	const start, size = 1 << 20, 16 << 20
	a, b := twoNodes(t)
	memory, before, after := make([]byte, size), filepath.Join(t.TempDir(), "before"), filepath.Join(t.TempDir(), "after")
	rig.Must(rand.Read(memory))(t)
	rig.Check(t, os.WriteFile(before, memory, 0o644))
	address := "rdma:" + b.IPv4.String() + ":7510"
	qemu := func(n node, args ...string) dialogue { // Its processor never starts.
		return n.converse(t, "qemu-system-x86_64", append(strings.Fields("-S -m 32M -accel tcg -nodefaults -display none -monitor stdio"), args...)...)
	}
	target := qemu(b, "-incoming", address)
	const status = `VM status: (.*)\r?\n`
	target.ask(t, "info status", status) // The monitor answers once it listens.
	source := qemu(a, "-device", fmt.Sprintf("loader,file=%s,addr=%d,force-raw=on", before, start))
	if got := source.ask(t, "migrate "+address+"\ninfo migrate", `Migration status: (\w+)\W`); got != "completed" {
		t.Fatal("the migration has the status", got)
	}
	testhost.Eventually(t, "the target to take over", func() bool { return !strings.Contains(target.ask(t, "info status", status), "inmigrate") })
	target.ask(t, fmt.Sprintf("pmemsave %d %d %q\ninfo status", start, size, after), status)
	if !bytes.Equal(rig.Must(os.ReadFile(after))(t), memory) {
		t.Error("the guest's memory has changed on the way")
	}
	if got := b.received(t); got < size {
		t.Errorf("%d bytes went through rxed, want at least %d", got, size)
	}
}
