package daemon_test

import (
	"os"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/test/rig"
)

func TestStartRefusesABadConfig(t *testing.T) {
	running, file := rig.Loopback(t, 1), rig.SocketPath(t)
	rig.Check(t, os.WriteFile(file, []byte("precious"), 0o600))
	for words, change := range map[string]func(*daemon.Config){
		"either --iface NAME or --loopback": func(c *daemon.Config) { c.Loopback = false },
		"say where to run":                  func(c *daemon.Config) { c.Interfaces = []string{"no-such-iface"} },
		"--workers is 0":                    func(c *daemon.Config) { c.Workers = 0 },
		"--workers is 65":                   func(c *daemon.Config) { c.Workers = 65 },
		"CPU 1023":                          func(c *daemon.Config) { c.CPUs = []int{1023} },
		"choose a shorter one":              func(c *daemon.Config) { c.Socket += strings.Repeat("x", 100) },
		"another rxed is listening":         func(c *daemon.Config) { c.Socket = running.Socket },
		"choose another path":               func(c *daemon.Config) { c.Socket = file },
	} {
		config := daemon.Config{Loopback: true, Socket: rig.SocketPath(t), Workers: 2, Log: zap.NewNop()}
		change(&config)
		_, err := daemon.Start(config)
		if err == nil || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got %q, want one line with %q", err, words)
		}
		rig.Mentions(t, err.Error(), words)
	}
	running.Open(t)
	if got := string(rig.Must(os.ReadFile(file))(t)); got != "precious" {
		t.Errorf("the file in the socket's place now holds %q", got)
	}
}

func TestOnlyTheOwnerCanConnectByDefault(t *testing.T) {
	if mode := rig.Must(os.Stat(rig.Loopback(t, 1).Socket))(t).Mode().Perm(); mode != 0o600 {
		t.Errorf("the socket has the mode %v", mode)
	}
}
