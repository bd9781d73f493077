package rig

import (
	"encoding/binary"

	"github.com/rxed/rxed/verbs"
)

// Imm is immediate data in which a wrong byte order shows.
const Imm = 0x01020304

// Messages sends a SEND and a WRITE of each size from a to b, with and without immediate data,
// and checks the completions, the bytes, and that the byte behind them stays as it was.
// The regions must be larger than every size.
func Messages(a, b *End, sizes ...int) {
	a.T.Helper()
	for _, size := range sizes {
		for i, op := range []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm} {
			message(a, b, op, size, uint32(size+i))
		}
	}
}

func message(a, b *End, op verbs.Op, size int, seed uint32) {
	a.T.Helper()
	want := append(a.Fill(0, size, seed), b.Fill(0, size+1, ^seed)[size])
	sent := verbs.Completion{ID: 1, Op: verbs.CompletedSend, Length: size}
	received := verbs.Completion{ID: 2, Op: verbs.CompletedRecv, Length: size, SrcQP: a.QP.QPN()}
	if op == verbs.OpSendImm || op == verbs.OpWriteImm {
		received.Flags, received.Imm = verbs.WithImm, Imm
	}
	if op == verbs.OpWrite || op == verbs.OpWriteImm {
		sent.Op, received.Op = verbs.CompletedWrite, verbs.CompletedRecvWriteImm
	}
	b.Recv(2, 0, size+1)
	a.Post(verbs.SendWR{ID: 1, Op: op, SGEs: a.Range(0, size), Remote: b.MR.Remote(), Imm: Imm})
	a.Expect(sent)
	if op == verbs.OpWrite {
		// It must leave the receive to this SEND, which on UC is also the only sign of its arrival.
		a.Do(verbs.SendWR{Op: verbs.OpSend})
		received.Op, received.Length = verbs.CompletedRecv, 0
	}
	b.Expect(received)
	b.ExpectBytes(0, want)
}

// Reads has a READ each size from b.
func Reads(a, b *End, sizes ...int) {
	a.T.Helper()
	for _, size := range sizes {
		want := append(b.Fill(0, size, uint32(size)+7), a.Fill(0, size+1, ^uint32(size))[size])
		a.Post(verbs.SendWR{ID: 3, Op: verbs.OpRead, SGEs: a.Range(0, size), Remote: b.MR.Remote()})
		a.Expect(verbs.Completion{ID: 3, Op: verbs.CompletedRead, Length: size})
		a.ExpectBytes(0, want)
	}
}

// Word returns a 64-bit word as it is in memory.
func Word(v uint64) []byte { return binary.NativeEndian.AppendUint64(nil, v) }

// Atomics has a add to a word of b, fail to swap it, and swap it.
func Atomics(a, b *End) {
	a.T.Helper()
	const start, add, swapped = 0x0102030405060708, 1<<32 + 9, 1<<63 + 5
	copy(b.MR.Bytes(), Word(start))
	for _, step := range []struct {
		request     verbs.SendWR
		done        verbs.CompletionOp
		found, left uint64
	}{
		{verbs.SendWR{Op: verbs.OpFetchAdd, Operand: add}, verbs.CompletedFetchAdd, start, start + add},
		{verbs.SendWR{Op: verbs.OpCompareSwap, Compare: start, Operand: 1}, verbs.CompletedCompareSwap, start + add, start + add},
		{verbs.SendWR{Op: verbs.OpCompareSwap, Compare: start + add, Operand: swapped}, verbs.CompletedCompareSwap, start + add, swapped},
	} {
		clear(a.MR.Bytes()[:8])
		step.request.SGEs, step.request.Remote = a.Range(0, 8), b.MR.Remote()
		a.Post(step.request)
		a.Expect(verbs.Completion{Op: step.done, Length: 8})
		a.ExpectBytes(0, Word(step.found))
		b.ExpectBytes(0, Word(step.left))
	}
}

// Everything runs Messages, Reads and Atomics in both directions.
func Everything(a, b *End, sizes ...int) {
	a.T.Helper()
	for range 2 {
		Messages(a, b, sizes...)
		Reads(a, b, sizes...)
		Atomics(a, b)
		a, b = b, a
	}
}
