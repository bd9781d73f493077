package cm

import (
	"bytes"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/rdmanet"
)

// victimVariable makes the test binary a client that dials an address and waits to be killed.
const victimVariable = "RXED_TEST_VICTIM"

func beVictim(address string) {
	dev, err := verbs.Open()
	if err != nil {
		log.Fatal(err)
	}
	conn, err := rdmanet.Dial(context.Background(), dev, address)
	if err == nil {
		_, err = conn.Write([]byte("!"))
	}
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	log.Fatal(err)
}

func TestBetweenTwoHosts(t *testing.T) {
	a, b := twoNodes(t)
	t.Run("HTTP over IPv4", func(t *testing.T) { testHTTP(t, a, b, b.IPv4) })
	t.Run("HTTP over IPv6", func(t *testing.T) { testHTTP(t, a, b, b.IPv6) })
	t.Run("a host that is down is unreachable", func(t *testing.T) {
		_, err := a.open(t).newQP(t, verbs.RC).Dial(patient(t), at(b.IPv4.Next(), 7), verbs.ConnConfig{})
		wantError(t, err, syscall.EHOSTUNREACH)
	})
	t.Run("killing a process disconnects its peer", func(t *testing.T) {
		testDeath(t, a, b, func(victim *testhost.Process) { victim.Signal(t, syscall.SIGKILL) })
	})
	t.Run("stopping the daemon disconnects its peers", func(t *testing.T) {
		testDeath(t, a, b, func(*testhost.Process) { equal(t, a.daemon.Stop(t), 0) })
	})
}

func testHTTP(t *testing.T, a, b node, ip netip.Addr) {
	l, err := rdmanet.Listen(b.open(t).Device, at(ip, 8080))
	rig.Check(t, err)
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // The client sees what is missing.
		_, _ = w.Write(body)
	})}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	dev := a.open(t).Device
	client := http.Client{Timeout: testhost.Patience, Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return rdmanet.Dial(ctx, dev, address) },
	}}
	defer client.CloseIdleConnections()
	for _, size := range []int{0, 1, 5 << 20} {
		want := testhost.Pattern(size, 1)
		response, err := client.Post("http://"+l.Addr().String(), "", bytes.NewReader(want))
		rig.Check(t, err)
		got, err := io.ReadAll(response.Body)
		rig.Check(t, err)
		rig.Check(t, response.Body.Close())
		if !bytes.Equal(got, want) {
			t.Fatalf("the echo has %d bytes and differs from the %d sent", len(got), size)
		}
	}
}

// testDeath sends nothing to the victim, so only the connection manager can tell that it is gone.
func testDeath(t *testing.T, a, b node, kill func(victim *testhost.Process)) {
	l, err := rdmanet.Listen(b.open(t).Device, at(b.IPv4, 0))
	rig.Check(t, err)
	defer l.Close()
	defer context.AfterFunc(patient(t), func() { l.Close() })()
	self, err := os.Executable()
	rig.Check(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), victimVariable+"="+l.Addr().String(), "RXED_SOCKET="+a.socket)
	victim := a.StartCmd(t, cmd)

	conn, err := l.Accept()
	rig.Check(t, err)
	defer conn.Close()
	deadline, _ := patient(t).Deadline()
	rig.Check(t, conn.SetDeadline(deadline))
	_, err = conn.Read(make([]byte, 1))
	rig.Check(t, err)
	kill(victim)
	_, err = conn.Read(make([]byte, 1))
	wantError(t, err, syscall.ECONNRESET)
}
