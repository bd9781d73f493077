package verbs_test

import (
	"fmt"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

// BenchmarkCloseQPs closes QPs whose completions wait in one CQ. The time for each should not grow with their number.
func BenchmarkCloseQPs(b *testing.B) {
	const completions = 16 // Of each QP.
	for _, count := range []int{500, 5000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			dev := rig.Loopback(b, 1).Open(b)
			pd, qps := rig.Must(dev.AllocPD())(b), make([]*verbs.QP, count)
			for b.Loop() {
				b.StopTimer()
				cq := rig.Must(dev.CreateCQ(count * completions))(b)
				for i := range qps {
					qps[i] = rig.Must(pd.CreateQP(verbs.QPConfig{SendCQ: cq, SendDepth: 1, RecvDepth: completions}))(b)
					rig.Check(b, qps[i].PostRecv(make([]verbs.RecvWR, completions)...))
					rig.Check(b, qps[i].Modify(verbs.QPAttr{State: verbs.StateError}, verbs.AttrState))
				}
				b.StartTimer()
				for _, qp := range qps {
					rig.Check(b, qp.Close())
				}
				rig.Check(b, cq.Close())
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*count), "ns/QP")
		})
	}
}
