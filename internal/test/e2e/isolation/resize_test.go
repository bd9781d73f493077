package isolation

import (
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/verbs"
)

// A deepCQ is the deepest CQ that there can be, nearly full, and its neighbours on the one worker.
type deepCQ struct {
	*rawCQ
	qp            *rawQP // It has failed, so each of its receives makes a completion.
	local, remote neighbour
}

func newDeepCQ(t testing.TB, program string) *deepCQ {
	t.Helper()
	hostA, hostB := testhost.Pair(t, netlab.Wire{})
	d := startProgram(t, hostA, "--nofile=4096", program, "--iface", netlab.Iface)
	far := startProgram(t, hostB, "--nofile=4096", program, "--iface", netlab.Iface)
	c := d.raw(t, alice)
	cq := &deepCQ{rawCQ: c.cq(abi.MaxCQDepth), local: newNeighbour(t, d, d), remote: newNeighbour(t, far, d)}
	cq.qp = c.qp(ib.RC, cq.rawCQ, abi.MaxQueueDepth)
	cq.qp.moveTo(ib.StateError, abi.QPAttr{}, 0)
	for range abi.MaxCQDepth/abi.MaxQueueDepth - 1 {
		cq.flush(abi.MaxQueueDepth)
	}
	return cq
}

// flush has n more receives complete.
func (cq *deepCQ) flush(n uint32) {
	tail := cq.qp.recv.Tail.Add(n)
	cq.qp.ring()
	testhost.Eventually(cq.t, "the flush", func() bool { return cq.qp.recv.Head.Load() == tail })
}

// resizeDuring repeats a step for as long as a resize lasts. The step is given the new ring.
func (cq *deepCQ) resizeDuring(step func(next *abi.Ring)) {
	layout := cq.Resized(abi.MaxCQDepth)
	fd, memory, err := abi.NewMemory("test", layout.End())
	rig.Check(cq.t, err)
	defer abi.CloseAll(fd)
	defer abi.Unmap(memory)
	next, done := layout.In(memory), make(chan error, 1)
	go func() {
		done <- rig.Err(abi.ResizeCQ.Do(cq.qp.owner.Conn, abi.ResizeRequest{Handle: cq.handle, Depth: abi.MaxCQDepth}, fd))
	}()
	for len(done) == 0 {
		step(&next)
	}
	rig.Check(cq.t, <-done)
	testhost.Eventually(cq.t, "every completion to be in the new ring", func() bool { return next.Tail.Load() == cq.qp.recv.Tail.Load() })
}

func (n neighbour) write() {
	n.a.Do(verbs.SendWR{Op: verbs.OpWrite, SGEs: n.a.Range(0, 64), Remote: n.b.MR.Remote()})
}

// The worker adds to the CQ itself, and serves its neighbours, between the first entry's move and the last's.
func TestOthersWorkWhileADeepCQIsResized(t *testing.T) {
	cq := newDeepCQ(t, testhost.BuildPlain(t, "cmd/rxed"))
	worked := false
	for range 10 { // On a busy machine this process may miss a whole resize.
		cq.resizeDuring(func(next *abi.Ring) {
			if worked || abi.At[abi.CQEntry](next.Slot(0)).Status != ib.StatusFlushed {
				time.Sleep(time.Millisecond)
				return
			}
			cq.flush(1)
			cq.local.write()
			cq.remote.write()
			rig.Check(t, rig.Must(cq.local.a.Dev.CreateCQ(1))(t).Close())
			worked = next.Tail.Load() == 0
		})
		if worked {
			return
		}
	}
	t.Error("the neighbours always had to wait until the resize was over")
}

// BenchmarkWaitBesideAResize reports the longest that a WRITE or a control call of another client takes.
func BenchmarkWaitBesideAResize(b *testing.B) {
	cq := newDeepCQ(b, testhost.BuildPlain(b, "cmd/rxed"))
	steps := map[string]func(){
		"local": cq.local.write, "remote": cq.remote.write,
		"control": func() { rig.Check(b, rig.Must(cq.local.a.Dev.CreateCQ(1))(b).Close()) },
	}
	longest := map[string]time.Duration{}
	for b.Loop() {
		cq.resizeDuring(func(*abi.Ring) {
			for name, step := range steps {
				began := time.Now()
				step()
				longest[name] = max(longest[name], time.Since(began))
			}
		})
	}
	for name, wait := range longest {
		b.ReportMetric(wait.Seconds()*1000, name+"-max-ms")
	}
}
