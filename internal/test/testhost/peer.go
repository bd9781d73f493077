package testhost

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"io"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

var (
	answerLine     = regexp.MustCompile(`(?m)^ok(.*)\n`)
	completionLine = regexp.MustCompile(`(?m)^wc (.*)\n`)
)

// A Peer is one QP and one registered buffer on a guest's Soft-RoCE, in a libibverbs program
// of its own. It goes on working between calls, so one goroutine can drive both ends.
type Peer struct {
	*Process
	Endpoint
	// Addr and RKey give remote access to the buffer.
	Addr uint64
	RKey uint32

	stdin                io.Writer
	answers, completions cursor
}

// NewPeer starts a peer in the guest. It can post receives at once, and the rest after
// [Peer.Connect].
func (g *Guest) NewPeer(t testing.TB, o PeerOptions) *Peer {
	t.Helper()
	p := &Peer{Endpoint: Endpoint{GID: cmp.Or(o.GID, g.IPv4), PSN: o.PSN}}
	args := fmt.Sprintln(cmp.Or(o.Type, RC), gid(p.GID), cmp.Or(o.Buffer, 4<<20), o.PSN, o.QKey)
	p.Process, p.stdin = g.start(t, append([]string{buildPeer(t)}, strings.Fields(args)...))
	p.answers.output, p.completions.output = &p.stdout, &p.stdout
	values := p.answer(t, "its start")
	p.QPN, p.Addr, p.RKey = uint32(values[0]), values[1], uint32(values[2])
	return p
}

func buildPeer(t testing.TB) string {
	t.Helper()
	NeedTool(t, "cc")
	return buildOnce(t, "peer", func(out string) *exec.Cmd {
		if exec.Command("cc", "-E", "-include", "infiniband/verbs.h", "-xc", "/dev/null").Run() != nil {
			Skip(t, "needs the headers of libibverbs; run make test, which installs them")
		}
		return exec.Command("cc", "-O2", "-Wall", "-Wextra", "-Werror", "-o", out,
			"internal/test/testhost/testdata/peer.c", "-libverbs")
	})
}

// gid maps an IPv4 address into IPv6, as RoCEv2 does.
func gid(addr netip.Addr) netip.Addr { return netip.AddrFrom16(addr.As16()) }

// Connect makes the QP ready to send. For UD, it names the destination of every SEND.
func (p *Peer) Connect(t testing.TB, to Endpoint, path Path) {
	t.Helper()
	retries, rnrRetries := 7, 7
	if path.NoRetry {
		retries = 0
	}
	if path.NoRNRRetry {
		rnrRetries = 0
	}
	p.call(t, fmt.Sprintln("connect", gid(to.GID), to.QPN, to.PSN, cmp.Or(path.MTU, 1024),
		cmp.Or(path.Timeout, 16), retries, rnrRetries, cmp.Or(path.ReadDepth, 16)))
}

// Pattern returns the bytes that [Peer.Fill] writes for a seed.
func Pattern(length int, seed uint32) []byte {
	bytes := make([]byte, length)
	for i := range bytes {
		seed = seed*1664525 + 1013904223
		bytes[i] = byte(seed >> 24)
	}
	return bytes
}

// Fill writes [Pattern] into the buffer.
func (p *Peer) Fill(t testing.TB, offset, length int, seed uint32) {
	t.Helper()
	p.call(t, fmt.Sprintln("fill", offset, length, seed))
}

// CRC returns the IEEE CRC-32 of a range of the buffer.
func (p *Peer) CRC(t testing.TB, offset, length int) uint32 {
	t.Helper()
	return uint32(p.call(t, fmt.Sprintln("crc", offset, length))[0])
}

// Expect fails the test unless the buffer holds want at offset.
func (p *Peer) Expect(t testing.TB, offset int, want []byte) {
	t.Helper()
	if got, sum := p.CRC(t, offset, len(want)), crc32.ChecksumIEEE(want); got != sum {
		t.Fatalf("the peer's %d bytes at %d have CRC %#08x, want %#08x", len(want), offset, got, sum)
	}
}

// Word returns a 64-bit word of the buffer, as atomics see it.
func (p *Peer) Word(t testing.TB, offset int) uint64 {
	t.Helper()
	return p.call(t, fmt.Sprintln("load", offset))[0]
}

// SetWord sets a 64-bit word of the buffer.
func (p *Peer) SetWord(t testing.TB, offset int, value uint64) {
	t.Helper()
	p.call(t, fmt.Sprintln("store", offset, value))
}

// PostRecv posts receives. At most 4096 may be waiting.
func (p *Peer) PostRecv(t testing.TB, r Receive) {
	t.Helper()
	p.call(t, fmt.Sprintln("recv", r.ID, r.Offset, r.Length, max(r.Count, 1), r.Stride))
}

// Post posts requests up to their Depth and returns; the peer posts the rest as those complete.
// It must have posted them all before the next call.
func (p *Peer) Post(t testing.TB, r Request) {
	t.Helper()
	operand := r.Compare
	if r.Op == OpFetchAdd {
		operand = r.Add
	}
	if r.Op == OpFetchAdd || r.Op == OpCompareSwap {
		r.Length = 8
	}
	p.call(t, fmt.Sprintln("post", r.Op, r.ID, r.Offset, r.Length, r.RemoteAddr, r.RKey, r.Imm,
		operand, r.Swap, max(r.Count, 1), r.Stride, r.Depth))
}

// Poll returns the next completion of either queue, whatever its status, if one comes in time.
func (p *Peer) Poll(t testing.TB, timeout time.Duration) (c Completion, ok bool) {
	t.Helper()
	match := p.next(&p.completions, completionLine, timeout)
	if match == nil {
		if p.Exited() {
			t.Fatalf("the peer has no completion: %s", p.whySilent())
		}
		return c, false
	}
	_, err := fmt.Sscan(match[1], &c.Receive, &c.ID, &c.Status, &c.Opcode, &c.ByteLen, &c.HasImm, &c.Imm, &c.SrcQP)
	check(t, err)
	return c, true
}

// Next waits for the next completion, whatever its status.
func (p *Peer) Next(t testing.TB) Completion {
	t.Helper()
	c, ok := p.Poll(t, p.Timeout)
	if !ok {
		t.Fatalf("the peer has no completion: %s", p.whySilent())
	}
	return c
}

// Complete waits for n completions and requires that they succeeded.
func (p *Peer) Complete(t testing.TB, n int) []Completion {
	t.Helper()
	completions := make([]Completion, n)
	for i := range completions {
		completions[i] = p.Next(t)
		if completions[i].Status != WCSuccess {
			t.Fatalf("the peer's completion %d of %d failed: %+v", i+1, n, completions[i])
		}
	}
	return completions
}

func (p *Peer) call(t testing.TB, command string) []uint64 {
	t.Helper()
	_, err := io.WriteString(p.stdin, command)
	check(t, err)
	return p.answer(t, strings.TrimSpace(command))
}

func (p *Peer) answer(t testing.TB, to string) (values []uint64) {
	t.Helper()
	match := p.next(&p.answers, answerLine, p.Timeout)
	if match == nil {
		t.Fatalf("the peer did not answer %s: %s", to, p.whySilent())
	}
	for field := range strings.FieldsSeq(match[1]) {
		value, err := strconv.ParseUint(field, 10, 64)
		check(t, err)
		values = append(values, value)
	}
	return values
}
