package embedded_test

import (
	"errors"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// BenchmarkSetUp opens a device, makes and connects 10,000 QPs, and closes it.
func BenchmarkSetUp(b *testing.B) {
	for b.Loop() {
		dev := rig.Must(embedded.Loopback())(b)
		pd, config := rig.Must(dev.AllocPD())(b), verbs.QPConfig{SendCQ: rig.Must(dev.CreateCQ(1))(b)}
		for range 5000 {
			near, far := rig.Must(pd.CreateQP(config))(b), rig.Must(pd.CreateQP(config))(b)
			here, there := rig.Must(near.Endpoint())(b), rig.Must(far.Endpoint())(b)
			rig.Check(b, errors.Join(near.Connect(here, there), far.Connect(there, here)))
		}
		rig.Check(b, dev.Close())
	}
}
