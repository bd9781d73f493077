package ethernet

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"go.uber.org/zap/zaptest"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
)

func TestMain(m *testing.M) { testhost.Main(m) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError requires one line that wraps the errno and gives the remedy.
func wantError(t *testing.T, err error, errno unix.Errno, remedy string) {
	t.Helper()
	if !errors.Is(err, errno) || !strings.Contains(err.Error(), remedy) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v; want one line with %q and %q", err, errno, remedy)
	}
}

// A node is a host and its open link.
type node struct {
	testhost.Host
	*Link
}

func tryOpen(t testing.TB, h testhost.Host, c Config) (l *Link, err error) {
	t.Helper()
	if c.Interface == "" {
		c.Interface = netlab.Iface
	}
	if _, isTest := t.(*testing.T); isTest {
		c.Log = zaptest.NewLogger(t)
	}
	h.Do(t, func() { l, err = Open(c) })
	if err == nil {
		t.Cleanup(func() { check(t, l.Close()) })
	}
	return l, err
}

func open(t testing.TB, h testhost.Host, c Config) node {
	t.Helper()
	l, err := tryOpen(t, h, c)
	check(t, err)
	return node{h, l}
}

func pair(t testing.TB, w netlab.Wire, c Config) (a, b node) {
	t.Helper()
	hostA, hostB := testhost.Pair(t, w)
	return open(t, hostA, c), open(t, hostB, c)
}

func ip(t testing.TB, h testhost.Host, command string) string {
	t.Helper()
	return h.Run(t, "ip", strings.Fields(command)...)
}

func (n node) counter(name string) (value uint64) {
	n.Counters(func(got string, v uint64) {
		if got == name {
			value = v
		}
	})
	return value
}

func (n node) await(t *testing.T, what string, done func(*link.State) bool) {
	t.Helper()
	testhost.Eventually(t, what, func() bool { return done(n.State()) })
}

// packet returns a frame with a BTH for qpn and a payload.
func packet(mac link.MAC, dst netip.Addr, qpn uint32, payload int) []byte {
	be := binary.BigEndian
	udp := make([]byte, 8+12+payload)
	be.PutUint16(udp[2:], wire.Port)
	be.PutUint16(udp[4:], uint16(len(udp)))
	be.PutUint32(udp[12:], qpn)
	for i := range payload {
		udp[20+i] = byte(i + i/251 + int(qpn))
	}
	ethernet := slices.Concat(mac[:], []byte{2, 0, 0, 0, 0, 1})
	if dst.Is4() {
		header := []byte{0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, unix.IPPROTO_UDP, 0, 0, 192, 0, 2, 99}
		be.PutUint16(header[2:], uint16(20+len(udp)))
		header = append(header, dst.AsSlice()...)
		be.PutUint16(header[10:], gopacket.FoldChecksum(gopacket.ComputeChecksum(header, 0))) // Bridges may check it.
		return slices.Concat(ethernet, []byte{8, 0}, header, udp)
	}
	header := []byte{0x60, 6: unix.IPPROTO_UDP, 64, 0xfe, 0x80, 23: 0x99}
	be.PutUint16(header[4:], uint16(len(udp)))
	return slices.Concat(ethernet, []byte{0x86, 0xdd}, header, dst.AsSlice(), udp)
}

// packet returns a frame for the node's IPv4 address.
func (n node) packet(qpn uint32, payload int) []byte {
	return packet(n.State().MAC, n.IPv4, qpn, payload)
}

// put queues a frame of which it writes the first n bytes, and reports whether there was room.
func put(p *sockets, frame []byte, n int) bool {
	defer p.Commit()
	var room [1][]byte
	fits := p.Reserve(room[:], []int{len(frame)}) == 1
	copy(room[0], frame[:n])
	return fits
}

// each passes up to limit frames to a function, and returns their number.
func each(p *sockets, limit int, handle func(frame []byte)) (n int) {
	for got := 1; got > 0 && n < limit; n += got {
		got = p.receive(min(limit-n, receiveBatch), func(frames [][]byte) {
			for _, frame := range frames {
				handle(frame)
			}
		})
	}
	return n
}

func send(p *sockets, frame []byte) {
	for !put(p, frame, len(frame)) {
		p.Flush()
	}
	for backlog := true; backlog; {
		backlog = p.Flush()
	}
}

// sleep waits as a worker does, and reports whether something ended the wait.
func sleep(p *sockets) bool {
	var fds []unix.PollFd
	for _, fd := range p.Descriptors() {
		fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	defer p.Wake()
	if p.Sleep() == 0 {
		return true
	}
	for {
		if n, err := unix.Poll(fds, int(testhost.Patience.Milliseconds())); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}

func receive(t *testing.T, p *sockets) (frame []byte) {
	t.Helper()
	for each(p, 1, func(f []byte) { frame = bytes.Clone(f) }) == 0 {
		if !sleep(p) {
			t.Fatal("no frame arrived")
		}
	}
	return frame
}

// deliver requires that a frame sent on one port is the next to arrive at another.
func deliver(t *testing.T, from, to *sockets, frame []byte) {
	t.Helper()
	send(from, frame)
	if got := receive(t, to); !bytes.Equal(got, frame) {
		t.Fatalf("sent %d bytes %.64x, received %d bytes %.64x", len(frame), frame, len(got), got)
	}
}

// leftToKernel requires that a frame passes the XDP program.
func leftToKernel(t *testing.T, from, to node, frame []byte) {
	t.Helper()
	send(from.ports[0].sockets, frame)
	deliver(t, from.ports[0].sockets, to.ports[0].sockets, packet(to.State().MAC, to.State().Addresses[0].IP, 0, 1))
}
