package testhost_test

import (
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/testhost"
)

func connectedPeers(t *testing.T, g *testhost.Guest, o testhost.PeerOptions, path testhost.Path) (a, b *testhost.Peer) {
	t.Helper()
	a = g.NewPeer(t, o)
	o.PSN = 0xfffff0
	b = g.NewPeer(t, o)
	a.Connect(t, b.Endpoint, path)
	b.Connect(t, a.Endpoint, path)
	return a, b
}

func expectCompletion(t *testing.T, p *testhost.Peer, want testhost.Completion) {
	t.Helper()
	got := p.Next(t)
	if !want.Receive {
		got.ByteLen = 0 // It is not defined for every send.
	}
	if want.SrcQP == 0 {
		got.SrcQP = 0 // It is defined only for UD.
	}
	if got != want {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func testPeerTransfers(t *testing.T, g *testhost.Guest) {
	const second, imm = 2 << 20, 0x01020304
	a, b := connectedPeers(t, g, testhost.PeerOptions{GID: g.IPv6}, testhost.Path{MTU: 4096})
	for _, size := range []int{0, 33, 1 << 20} {
		seed := uint32(size)
		want := testhost.Pattern(size, seed)
		a.Fill(t, 0, size, seed)

		b.PostRecv(t, testhost.Receive{ID: 1, Length: size, Count: 2})
		a.Post(t, testhost.Request{Op: testhost.OpSendImm, ID: 3, Length: size, Imm: imm})
		expectCompletion(t, a, testhost.Completion{ID: 3, Opcode: testhost.WCSend})
		expectCompletion(t, b, testhost.Completion{
			Receive: true, ID: 1, Opcode: testhost.WCRecv, ByteLen: size, HasImm: true, Imm: imm,
		})
		b.Expect(t, 0, want)

		a.Post(t, testhost.Request{Op: testhost.OpWriteImm, Length: size, RemoteAddr: b.Addr + second, RKey: b.RKey, Imm: imm})
		expectCompletion(t, a, testhost.Completion{Opcode: testhost.WCWrite})
		expectCompletion(t, b, testhost.Completion{
			Receive: true, ID: 2, Opcode: testhost.WCRecvWriteImm, ByteLen: size, HasImm: true, Imm: imm,
		})
		b.Expect(t, second, want)

		a.Post(t, testhost.Request{Op: testhost.OpRead, Offset: second, Length: size, RemoteAddr: b.Addr, RKey: b.RKey})
		expectCompletion(t, a, testhost.Completion{Opcode: testhost.WCRead})
		a.Expect(t, second, want)
	}
}

func testPeerAtomics(t *testing.T, g *testhost.Guest) {
	const start, swapped = 1 << 40, 1<<63 + 5
	a, b := connectedPeers(t, g, testhost.PeerOptions{}, testhost.Path{})
	b.SetWord(t, 0, start)
	a.Post(t, testhost.Request{Op: testhost.OpFetchAdd, RemoteAddr: b.Addr, RKey: b.RKey, Add: 7, Count: 2, Stride: 8})
	a.Post(t, testhost.Request{
		Op: testhost.OpCompareSwap, Offset: 16, RemoteAddr: b.Addr, RKey: b.RKey, Compare: start + 14, Swap: swapped,
	})
	expectCompletion(t, a, testhost.Completion{ID: 0, Opcode: testhost.WCFetchAdd})
	expectCompletion(t, a, testhost.Completion{ID: 1, Opcode: testhost.WCFetchAdd})
	expectCompletion(t, a, testhost.Completion{ID: 0, Opcode: testhost.WCCompareSwap})
	got := [...]uint64{a.Word(t, 0), a.Word(t, 8), a.Word(t, 16), b.Word(t, 0)}
	if want := [...]uint64{start, start + 7, start + 14, swapped}; got != want {
		t.Errorf("the three results and the word are %#x, want %#x", got, want)
	}
}

func testPeerBatch(t *testing.T, g *testhost.Guest) {
	const count, size = 500, 1025
	a, b := connectedPeers(t, g, testhost.PeerOptions{}, testhost.Path{})
	b.Fill(t, 0, count*size, 9)
	b.Post(t, testhost.Request{
		Op: testhost.OpWrite, Length: size, RemoteAddr: a.Addr, RKey: a.RKey, Count: count, Stride: size, Depth: 16,
	})
	for i, c := range b.Complete(t, count) {
		if c.ID != uint64(i) {
			t.Fatalf("completion %d has ID %d", i, c.ID)
		}
	}
	a.Expect(t, 0, testhost.Pattern(count*size, 9))
	if c, ok := b.Poll(t, 50*time.Millisecond); ok {
		t.Errorf("one completion too many: %+v", c)
	}
}

func testPeerUnreliable(t *testing.T, g *testhost.Guest) {
	const size = 100
	for qpType, header := range map[testhost.QPType]int{testhost.UC: 0, testhost.UD: 40} {
		a, b := connectedPeers(t, g, testhost.PeerOptions{Type: qpType, QKey: 0x1234}, testhost.Path{})
		a.Fill(t, 0, size, 5)
		b.PostRecv(t, testhost.Receive{Length: header + size})
		a.Post(t, testhost.Request{Op: testhost.OpSend, Length: size})
		want := testhost.Completion{Receive: true, Opcode: testhost.WCRecv, ByteLen: header + size}
		if qpType == testhost.UD {
			want.SrcQP = a.QPN
		}
		expectCompletion(t, b, want)
		b.Expect(t, header, testhost.Pattern(size, 5))
	}
}

func testPeerErrors(t *testing.T, g *testhost.Guest) {
	for op, want := range map[testhost.Op]testhost.WCStatus{
		testhost.OpWrite: testhost.WCRemoteAccess,     // The key is wrong.
		testhost.OpSend:  testhost.WCRNRRetryExceeded, // No receive is posted.
	} {
		a, b := connectedPeers(t, g, testhost.PeerOptions{}, testhost.Path{NoRNRRetry: true})
		a.Post(t, testhost.Request{Op: op, Length: 8, RemoteAddr: b.Addr, RKey: b.RKey ^ 1, Count: 2, Depth: 1})
		if first, second := a.Next(t), a.Next(t); first.Status != want || second.Status != testhost.WCFlushed {
			t.Errorf("got %v and %v, want %v and a flush", first.Status, second.Status, want)
		}
	}
}
