package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

// Each request of a batch has a slot of its own in both regions. After the slots comes the word
// that atomics work on.
const (
	batchSize  = 16
	maxSizeLog = 17
	margin     = 64 // Around each message, and checked with it.
	slotSize   = 1<<maxSizeLog + 3*margin
	counterAt  = batchSize * slotSize
	regionSize = counterAt + 8
)

var operations = []struct {
	op   verbs.Op
	done verbs.CompletionOp
}{
	{verbs.OpSend, verbs.CompletedSend}, {verbs.OpSendImm, verbs.CompletedSend},
	{verbs.OpWrite, verbs.CompletedWrite}, {verbs.OpWriteImm, verbs.CompletedWrite},
	{verbs.OpRead, verbs.CompletedRead}, {verbs.OpAtomicWrite, verbs.CompletedAtomicWrite},
	{verbs.OpFetchAdd, verbs.CompletedFetchAdd}, {verbs.OpCompareSwap, verbs.CompletedCompareSwap},
}

// A batch is some requests from one end to the other, with all that they must bring about.
type batch struct {
	random         *rand.Rand
	from, to       *end
	sends          []verbs.SendWR
	receives       []verbs.RecvWR
	sent, received []verbs.Completion
	ranges         []expectedRange
	bytes          int
}

type expectedRange struct {
	of     verbs.Op
	offset int
	live   []byte // In the region.
	want   []byte
}

func runBatch(ctx context.Context, random *rand.Rand, from, to *end, total *tally) error {
	b := &batch{random: random, from: from, to: to}
	count := 1 + random.IntN(batchSize)
	for slot := range count {
		b.add(slot, slot == count-1 || random.IntN(4) != 0)
	}
	var err error
	if random.IntN(8) == 0 { // The receiver may not be ready.
		err = errors.Join(from.qp.PostSend(b.sends...), to.postRecv(b.receives...))
	} else {
		err = errors.Join(to.postRecv(b.receives...), from.qp.PostSend(b.sends...))
	}
	if err == nil {
		err = from.expect(ctx, b.sent)
	}
	if err == nil {
		err = to.expect(ctx, b.received)
	}
	if err != nil {
		return err
	}
	total.requests, total.bytes = total.requests+count, total.bytes+b.bytes
	return b.checkBytes()
}

// add plans a request, and fills its slots with random bytes.
func (b *batch) add(slot int, signaled bool) {
	kind := operations[b.random.IntN(len(operations))]
	size, at := b.random.IntN(1<<b.random.IntN(maxSizeLog+1)+1), slot*slotSize+margin+b.random.IntN(margin)
	if kind.op > verbs.OpRead {
		size, at = 8, at&^7
	}
	local, remote := b.prepare(b.from, kind.op, at, size), b.prepare(b.to, kind.op, at, size)
	b.from.lastID++
	r := verbs.SendWR{ID: b.from.lastID, Op: kind.op, SGEs: b.split(b.from, at, size), Remote: b.to.mr.Remote().Add(at), Imm: b.random.Uint32()}
	switch kind.op {
	case verbs.OpRead:
		copy(local, remote)
	case verbs.OpFetchAdd, verbs.OpCompareSwap:
		b.planAtomic(&r, local)
	default:
		if copy(remote, local); size > 0 && size <= 64 && b.random.IntN(2) == 0 {
			r.SGEs, r.Inline = nil, local
		}
		b.planReceive(&r, at, size)
	}
	if b.random.IntN(16) == 0 {
		r.Flags |= verbs.SendFence
	}
	if signaled {
		r.Flags |= verbs.SendSignaled
		b.sent = append(b.sent, verbs.Completion{ID: r.ID, Op: kind.done, Length: size})
	}
	b.sends, b.bytes = append(b.sends, r), b.bytes+size
}

// prepare fills a range and its margins, and returns the bytes that the range is expected to hold.
func (b *batch) prepare(e *end, op verbs.Op, at, size int) []byte {
	want := make([]byte, (size+2*margin+7)&^7)
	for i := 0; i < len(want); i += 8 {
		binary.NativeEndian.PutUint64(want[i:], b.random.Uint64())
	}
	want = want[:size+2*margin]
	live := e.mr.Bytes()[at-margin:][:len(want)]
	copy(live, want)
	b.ranges = append(b.ranges, expectedRange{op, at - margin, live, want})
	return want[margin:][:size]
}

func (b *batch) split(e *end, at, size int) []verbs.SGE {
	if size <= 8 || b.random.IntN(2) == 0 {
		return []verbs.SGE{e.mr.SGE(at, size)}
	}
	first := b.random.IntN(size)
	return []verbs.SGE{e.mr.SGE(at, first), e.mr.SGE(at+first, size-first)}
}

// planAtomic chains each atomic to the last, so that one that runs twice or never shows.
func (b *batch) planAtomic(r *verbs.SendWR, found []byte) {
	copy(found, rig.Word(b.to.counter))
	r.Remote, r.Operand, r.Compare = b.to.mr.Remote().Add(counterAt), b.random.Uint64(), b.to.counter+b.random.Uint64N(2)
	if r.Op == verbs.OpFetchAdd {
		b.to.counter += r.Operand
	} else if r.Compare == b.to.counter {
		b.to.counter = r.Operand
	}
}

func (b *batch) planReceive(r *verbs.SendWR, at, size int) {
	b.to.lastID++
	done := verbs.Completion{ID: b.to.lastID, Op: verbs.CompletedRecv, Length: size, Flags: verbs.WithImm, Imm: r.Imm}
	switch r.Op {
	case verbs.OpSend:
		done.Flags, done.Imm = 0, 0
	case verbs.OpSendImm:
	case verbs.OpWriteImm:
		done.Op = verbs.CompletedRecvWriteImm
	default:
		return
	}
	b.receives = append(b.receives, verbs.RecvWR{ID: done.ID, SGEs: b.split(b.to, at, size+margin)})
	b.received = append(b.received, done)
}

func (b *batch) checkBytes() error {
	counter := expectedRange{verbs.OpFetchAdd, counterAt, b.to.mr.Bytes()[counterAt:], rig.Word(b.to.counter)}
	for _, r := range append(b.ranges, counter) {
		if bytes.Equal(r.live, r.want) {
			continue
		}
		i := 0
		for i < len(r.want)-1 && r.live[i] == r.want[i] {
			i++
		}
		return fmt.Errorf("%v: byte %d of the %d at %d is %#x, want %#x", r.of, i, len(r.want), r.offset, r.live[i], r.want[i])
	}
	return nil
}

// expect waits for exactly these completions, in this order.
func (e *end) expect(ctx context.Context, completions []verbs.Completion) error {
	var got [1]verbs.Completion
	for _, want := range completions {
		if _, err := e.cq.Wait(ctx, got[:]); err != nil {
			return fmt.Errorf("wait for %+v: %w", want, err)
		}
		want.QPN, want.Time, want.SrcQP = e.qp.QPN(), got[0].Time, got[0].SrcQP
		if got[0] != want {
			return fmt.Errorf("got %+v, want %+v", got[0], want)
		}
	}
	return e.expectNone()
}

func (e *end) expectNone() error {
	var got [1]verbs.Completion
	n, err := e.cq.Poll(got[:])
	if n > 0 {
		return fmt.Errorf("one completion too many: %+v", got[0])
	}
	return err
}
