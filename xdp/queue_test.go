package xdp

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func config(t *testing.T, h testhost.Host) Config {
	t.Helper()
	iface, err := h.Netlink.LinkByName(netlab.Iface)
	check(t, err)
	return Config{Interface: iface.Attrs().Index, MaxFrame: 9000, Receivers: 1, ReceiveChunks: 512, ReceiveRing: 512, SendFrames: 128}
}

func openIn(t *testing.T, h testhost.Host, c Config) (q *Queue, err error) {
	t.Helper()
	h.Do(t, func() { q, err = Open(c) })
	if err == nil {
		t.Cleanup(func() { check(t, q.Close()) })
	}
	return q, err
}

// connect returns a queue at each end of a silent wire. The second gets every frame.
func connect(t *testing.T) (from, to *Queue) {
	t.Helper()
	a, b := testhost.Pair(t, netlab.Wire{MTU: 9000})
	check(t, a.Sysctl("net.ipv6.conf.all.disable_ipv6", "1"))
	from, err := openIn(t, a, config(t, a))
	check(t, err)
	to, err = openIn(t, b, config(t, b))
	check(t, err)

	sockets, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	check(t, err)
	check(t, sockets.Put(uint32(0), uint32(to.Receiver(0).FD())))
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Flags: unix.BPF_F_XDP_HAS_FRAGS, Instructions: asm.Instructions{
		asm.LoadMapPtr(asm.R1, sockets.FD()), asm.Mov.Imm(asm.R2, 0), asm.Mov.Imm(asm.R3, 0), asm.FnRedirectMap.Call(), asm.Return(),
	}})
	check(t, err)
	b.Do(t, func() {
		attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: config(t, b).Interface})
		check(t, err)
		t.Cleanup(func() { check(t, errors.Join(attached.Close(), program.Close(), sockets.Close())) })
	})
	return from, to
}

func testFrame(seed, n int) []byte {
	f := pattern(seed, n)
	f[12], f[13] = 0x88, 0xb5 // An EtherType for experiments.
	return f
}

func expect(t *testing.T, r *Receiver, want [][]byte) {
	t.Helper()
	testhost.Eventually(t, "all frames arrive", func() bool {
		r.Receive(len(want), func(f []byte) {
			if !bytes.Equal(f, want[0]) {
				t.Fatalf("got a frame of %d bytes that is not the one of %d that was sent", len(f), len(want[0]))
			}
			want = want[1:]
		})
		return len(want) == 0
	})
}

func TestFramesOfEverySizeArriveWhole(t *testing.T) {
	from, to := connect(t)
	s := from.Sender()
	for round := range 100 { // Enough for every ring to wrap.
		var sent [][]byte
		for _, size := range []int{14, 60, 1514, 3840, 3841, 4096, 4097, 7680, 7681, 8192, 8193, 9000} {
			sent = append(sent, testFrame(round, size))
			s.Send(copy(s.Frame(), sent[len(sent)-1]))
		}
		if s.Flush() {
			t.Fatal("a backlog on an idle wire")
		}
		expect(t, to.Receiver(0), sent)
	}
}

func TestFullRingDelaysAndOneFlushEmptiesIt(t *testing.T) {
	from, to := connect(t)
	s := from.Sender()
	var sent [][]byte
	for f := s.Frame(); f != nil; f = s.Frame() {
		sent = append(sent, testFrame(len(sent), 4200))
		s.Send(copy(f, sent[len(sent)-1]))
	}
	if len(sent) != 128 || s.Flush() || s.Frame() == nil {
		t.Fatalf("the ring took %d frames, or Flush did not empty it", len(sent))
	}
	expect(t, to.Receiver(0), sent)
}

func TestImpossibleLengthsAreCounted(t *testing.T) {
	from, _ := connect(t)
	for _, n := range []int{-1, 0, 13, 9001} {
		from.Sender().Frame()
		from.Sender().Send(n)
	}
	if stats, err := from.Stats(); from.Sender().Flush() || stats != (Stats{SendInvalid: 4}) || err != nil {
		t.Errorf("stats are %+v, %v", stats, err)
	}
}

func TestWithoutMultiBufferFramesFitOneChunk(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	h.Do(t, func() {
		q, err := open(config(t, h), false)
		check(t, err)
		if q.MaxFrame() != 3840 {
			t.Errorf("MaxFrame is %d", q.MaxFrame())
		}
		check(t, q.Close())
	})
}

func TestOpenWaitsForAQueueThatIsBeingFreed(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	first, err := openIn(t, h, config(t, h))
	check(t, err)
	closed := make(chan error)
	time.AfterFunc(50*time.Millisecond, func() { closed <- first.Close() })
	_, err = openIn(t, h, config(t, h))
	check(t, errors.Join(err, <-closed))
}

func TestOpenRefuses(t *testing.T) {
	h, _ := testhost.Pair(t, netlab.Wire{})
	for _, c := range []struct {
		change func(*Config)
		errno  unix.Errno
		says   string
	}{
		{func(c *Config) { c.MaxFrame = 0 }, unix.EINVAL, "MaxFrame"},
		{func(c *Config) { c.Receivers = 0 }, unix.EINVAL, "Receivers"},
		{func(c *Config) { c.SendFrames = 1 << 30 }, unix.EINVAL, "SendFrames"},
		{func(c *Config) { c.ReceiveRing = 100 }, unix.EINVAL, "power of two"},
		{func(c *Config) { c.Queue = 5000 }, unix.EINVAL, "no such queue"},
		{func(c *Config) { c.Interface = 5000 }, unix.ENODEV, "ip link"},
		{func(c *Config) { c.ZeroCopy = true }, unix.EOPNOTSUPP, "use copy mode"},
	} {
		bad := config(t, h)
		c.change(&bad)
		if _, err := openIn(t, h, bad); !errors.Is(err, c.errno) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%+v: got %v, want %v and %q", bad, err, c.errno, c.says)
		}
	}
}
