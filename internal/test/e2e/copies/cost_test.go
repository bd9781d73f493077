package copies

import (
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

func TestTheListingShowsTheWay(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		rig.Everything(a, b, 1, 8, 9, 64, 65, 1024, 5000, 200_000)
		for _, q := range w.QPs(t) {
			if q.Memory != w.large {
				t.Errorf("QP %d shows %q", q.QPN, q.Memory)
			}
		}
	})
}

// Each QP both writes and serves READs.
func TestEachByteIsCopiedOnce(t *testing.T) {
	const size, rounds, payload = 256 << 10, 8, 4 * 8 * 256 << 10
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		for range rounds {
			a.Post(remote(verbs.OpWrite, a, b, 0, size), remote(verbs.OpRead, a, b, size, size))
			b.Post(remote(verbs.OpWrite, b, a, 2*size, size), remote(verbs.OpRead, b, a, 3*size, size))
		}
		for range 2 * rounds {
			a.Done()
			b.Done()
		}
		n := w.Stats(t).Counters
		// On a busy machine a few packets are sent twice, and a READ request stands for up to 64.
		if read := n["copy_read_bytes"]; read < payload || read > payload+n["resent_pkts"]*64<<10 || n["copy_written_bytes"] != payload {
			t.Errorf("for %d bytes and %d resent packets, %d were read and %d written", payload, n["resent_pkts"], read, n["copy_written_bytes"])
		}
	})
}

func TestSmallSendsTakeNoSystemCall(t *testing.T) {
	const messages = 5000 // The delivery log wraps.
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		for i := range messages {
			want := a.Fill(i, 1+i%64, uint32(i))
			b.Recv(0, i, 64)
			a.Do(send(a, i, len(want)))
			b.Done()
			b.ExpectBytes(i, want)
		}
		if calls := w.counter(t, "copy_syscalls"); w.client && calls != 0 || !w.client && calls < 2*messages {
			t.Errorf("%d messages took %d system calls", messages, calls)
		}
	})
}

func TestWritesThatArriveTogetherShareACall(t *testing.T) {
	const messages = 128
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		want := a.Fill(0, messages*64, 1)
		var batch []verbs.SendWR
		for data := range slices.Chunk(want, 64) {
			batch = append(batch, verbs.SendWR{Op: verbs.OpWrite, Inline: data, Remote: b.MR.Remote().Add(64 * len(batch))})
		}
		a.Post(batch...)
		for range messages {
			a.Done()
		}
		b.ExpectBytes(0, want)
		if calls := w.counter(t, "copy_syscalls"); calls > messages/4 {
			t.Errorf("%d WRITEs took %d system calls", messages, calls)
		}
	})
}
