package copies

import (
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/abi"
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
		least := uint64(payload)
		if w.client { // It may have staged the WRITEs.
			least /= 2
		}
		// On a busy machine a few packets are sent twice, and a READ request stands for up to 64.
		if read := n["copy_read_bytes"]; read < least || read > payload+n["resent_pkts"]*64<<10 || n["copy_written_bytes"] != payload {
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

func TestASendInSeveralElementsTakesNoSystemCall(t *testing.T) {
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		from, to := a.Sibling(verbs.QPConfig{SendSGE: 3}), b.Sibling(verbs.QPConfig{})
		rig.Connect(from, to)
		request := verbs.SendWR{Op: verbs.OpSend, SGEs: slices.Concat(a.Range(1000, 9), a.Range(0, 300), a.Range(500, 1))}
		for round := range uint32(20) {
			all := a.Fill(0, 2000, round)
			rig.Check(t, to.QP.PostRecv(verbs.RecvWR{SGEs: b.Range(0, 310)}))
			from.Do(request)
			to.Done()
			b.ExpectBytes(0, slices.Concat(all[1000:1009], all[:300], all[500:501]))
		}
		if calls := w.counter(t, "copy_syscalls"); (calls == 0) != w.client {
			t.Errorf("the messages took %d system calls", calls)
		}
		request.SGEs[2].Key = rig.Must(rig.Must(a.Dev.AllocPD())(t).RegisterMR(a.MR.Bytes(), rig.AllAccess))(t).Key()
		from.Fails(request, verbs.StatusLocalProtection)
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

// Each message has bytes of its own. The first fit the lane, and the others wait for room.
func TestLargeSendsAreStagedAsRoomComesFree(t *testing.T) {
	const fitting, messages, size = 10, 300, 100_000
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := rig.Connected(t, w.Open(t), w.Open(t), rig.Options{Registered: true, Size: messages * size})
		want := a.Fill(0, messages*size, 1)
		for i := range fitting {
			a.Post(remote(verbs.OpWrite, a, b, i*size, size))
		}
		for range fitting {
			a.Done()
		}
		if read := w.counter(t, "copy_read_bytes"); (read == 0) != w.client {
			t.Errorf("the daemon has read %d bytes", read)
		}
		for i := fitting; i < messages+32; i++ {
			if i < messages {
				a.Post(remote(verbs.OpWrite, a, b, i*size, size))
			}
			if i >= fitting+32 {
				a.Done()
			}
		}
		b.ExpectBytes(0, want)
	})
}

func TestMoreQPsSendThanThereAreLanes(t *testing.T) {
	const qps, size = abi.Lanes + 2, 50_000
	onEveryWay(t, func(t *testing.T, w way) {
		a, b := w.pair(t)
		for round := range uint32(2) { // The second gets the lanes of the first.
			want := a.Fill(0, qps*size, round)
			before := w.counter(t, "copy_read_bytes")
			var senders []*rig.End
			for i := range qps {
				from, to := a.Sibling(verbs.QPConfig{}), b.Sibling(verbs.QPConfig{})
				rig.Connect(from, to)
				from.Post(remote(verbs.OpWrite, a, b, i*size, size))
				senders = append(senders, from)
			}
			for _, e := range senders {
				e.Done()
				rig.Check(t, e.QP.Close())
			}
			b.ExpectBytes(0, want)
			if read := w.counter(t, "copy_read_bytes") - before; w.client && read >= qps*size {
				t.Errorf("the daemon has read %d bytes", read)
			}
		}
	})
}
