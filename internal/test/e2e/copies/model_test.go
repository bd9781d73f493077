package copies

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

const modelSize = 24 << 10

// A model carries out requests at once and in order, on copies of two ends' memory.
type model struct {
	random      *rand.Rand
	a, b        *rig.End
	here, there []byte
	fetching    bool // A READ or atomic has been posted since the last fence.
	receives    int
}

func TestRandomOperationsOnOverlappingMemory(t *testing.T) {
	const batches, batchSize = 150, 32
	onEveryWay(t, func(t *testing.T, w way) {
		seed := rand.Uint64()
		t.Log("seed", seed)
		a, b := w.pair(t)
		m := model{random: rand.New(rand.NewPCG(seed, 0)), a: a, b: b}
		for batch := range uint32(batches) {
			m.here, m.there = a.Fill(0, modelSize, 2*batch), b.Fill(0, modelSize, 2*batch+1)
			for range batchSize {
				a.Post(m.next())
				if m.random.IntN(8) == 0 { // The receiver's library now delivers while the daemon writes.
					m.receives -= rig.Must(b.CQ.Poll(make([]verbs.Completion, 2)))(t)
				}
			}
			for range batchSize {
				a.Done()
			}
			for ; m.receives > 0; m.receives-- {
				b.Done()
			}
			a.ExpectBytes(0, m.here)
			b.ExpectBytes(0, m.there)
		}
	})
}

// next returns a random request, which has a fence only where the result would be open without one.
func (m *model) next() verbs.SendWR {
	size := 1 + m.random.IntN([]int{8, 64, 64, 300, 3000, modelSize - 512}[m.random.IntN(6)])
	from, to := m.random.IntN(256), m.random.IntN(32)*8
	r := verbs.SendWR{SGEs: m.a.Range(from, size), Remote: m.b.MR.Remote().Add(to)}
	r.Op = []verbs.Op{verbs.OpSend, verbs.OpSend, verbs.OpWrite, verbs.OpWrite, verbs.OpRead, verbs.OpFetchAdd}[m.random.IntN(6)]
	if m.fetching && r.Op != verbs.OpRead {
		r.Flags, m.fetching = verbs.SendFence, false
	}
	switch r.Op {
	case verbs.OpRead:
		m.fetching = true
		copy(m.here[from:], m.there[to:][:size])
	case verbs.OpFetchAdd:
		m.fetching, r.SGEs, r.Operand = true, m.a.Range(from, 8), m.random.Uint64()
		copy(m.here[from:], m.there[to:][:8])
		binary.NativeEndian.PutUint64(m.there[to:], binary.NativeEndian.Uint64(m.there[to:])+r.Operand)
	default:
		copy(m.there[to:], m.here[from:][:size])
	}
	if r.Op == verbs.OpSend {
		m.receives++
		m.b.Recv(0, to, size)
	}
	return r
}
