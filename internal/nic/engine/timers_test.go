package engine

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// endlessSends is a send queue that always has an empty SEND, and an observer that hears nothing.
type endlessSends struct{}

func (endlessSends) Next(r *transport.SendRequest) bool { r.Op = ib.OpSend; return true }
func (endlessSends) Retire(int, *transport.Completion)  {}
func (endlessSends) StateChanged(ib.QPState)            {}
func (endlessSends) Event(ib.EventType, ib.Cause)       {}
func (endlessSends) Unanswered()                        {}

// transportThatSent returns a transport whose ACK timer was started at the given time.
func transportThatSent(t *rapid.T, at transport.Time) *transport.QP {
	e := transport.New(transport.Config{Type: ib.RC, Send: endlessSends{}, Observer: endlessSends{}, Counters: &transport.Counters{}})
	for i, mask := range []ib.AttrMask{
		ib.AttrPort | ib.AttrPKeyIndex | ib.AttrAccess,
		ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN | ib.AttrMaxPeerReads | ib.AttrMinRNRTimer,
		ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads,
	} {
		if err := e.Modify(&transport.Attr{State: ib.StateInit + ib.QPState(i), MTU: 256, Timeout: 1}, ib.AttrState|mask); err != nil {
			t.Fatal(err)
		}
	}
	e.Transmit(at, make([]byte, transport.MaxPacket))
	return e
}

// The model is the earliest deadline that each QP has had since it was last removed.
func TestTimerHeapAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var heap timerHeap
		model, qps := map[*QP]transport.Time{}, make([]QP, 20)
		for i := range qps {
			qps[i].timerIndex = -1
		}
		some := func(t *rapid.T) *QP { return &qps[rapid.IntRange(0, len(qps)-1).Draw(t, "QP")] }
		schedule := func(t *rapid.T) {
			q := some(t)
			q.transport = transportThatSent(t, transport.Time(rapid.IntRange(0, 100).Draw(t, "time")))
			heap.schedule(q)
			if at, ok := model[q]; !ok || q.transport.Deadline() < at {
				model[q] = q.transport.Deadline()
			}
		}
		remove := func(q *QP) {
			heap.remove(q)
			delete(model, q)
		}
		check := func(t *rapid.T) {
			want := transport.Never
			for _, at := range model {
				want = min(want, at)
			}
			if len(heap) != len(model) || heap.next() != want || len(heap) > 0 && model[heap[0].qp] != want {
				t.Fatalf("%d timers, the first at %d; want %d and %d", len(heap), heap.next(), len(model), want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"schedule": schedule, "schedule more": schedule, "remove": func(t *rapid.T) { remove(some(t)) }, "": check,
		})
		for len(heap) > 0 {
			remove(heap[0].qp)
			check(t)
		}
	})
}
