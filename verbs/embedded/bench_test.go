package embedded_test

import (
	"strconv"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

const (
	batch = 64 // Requests in a post. The last is signaled.
	depth = 2 * batch
)

// BenchmarkWrite measures the engine alone. One thread drives two devices, which exchange whole
// frames in memory and make and check every ICRC, at path MTU 1024. An operation is one WRITE, from post to completion.
func BenchmarkWrite(b *testing.B) {
	for _, size := range []int{64, 4 << 10, 64 << 10} {
		b.Run(strconv.Itoa(size), func(b *testing.B) { benchmarkWrite(b, size) })
	}
}

func benchmarkWrite(b *testing.B, size int) {
	devA, devB := rig.Pair(b)
	from, to := rig.Connected(b, devA, devB, rig.Options{QP: verbs.QPConfig{SendDepth: depth}, Unsignaled: true, Size: size, MTU: 1024})
	want := from.Fill(0, size, 1)
	var requests [batch]verbs.SendWR
	for i := range requests {
		requests[i] = verbs.SendWR{Op: verbs.OpWrite, SGEs: from.Range(0, size), Remote: to.MR.Remote()}
	}
	requests[batch-1].Flags = verbs.SendSignaled

	b.SetBytes(int64(size))
	b.ReportAllocs()
	b.ResetTimer()
	var completions [depth / batch]verbs.Completion
	for unposted, outstanding := b.N, 0; unposted > 0 || outstanding > 0; {
		if n := min(batch, unposted); n > 0 && outstanding < len(completions) {
			if err := from.QP.PostSend(requests[batch-n:]...); err != nil {
				b.Fatal(err)
			}
			unposted, outstanding = unposted-n, outstanding+1
		}
		poll(b, to.CQ, completions[:]) // Nothing completes there, but this runs the target.
		outstanding -= poll(b, from.CQ, completions[:])
	}
	b.StopTimer()
	to.ExpectBytes(0, want)
}

// poll does without rig's checks, whose calls of Helper would show in the profile.
func poll(b *testing.B, cq *verbs.CQ, into []verbs.Completion) int {
	n, err := cq.Poll(into)
	for i := 0; i < n && err == nil; i++ {
		err = into[i].Err()
	}
	if err != nil {
		b.Fatal(err)
	}
	return n
}
