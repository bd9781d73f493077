package verbs_test

import (
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

func TestEventsThatAreReadLateAllCome(t *testing.T) {
	events := 1<<16 + 1000
	if testhost.Race() {
		events = 3000 // Enough for some to be counted.
	}
	near, far := rig.Pair(t)
	a, _ := rig.Connected(t, near, far, rig.Options{})
	for range events {
		rig.Check(t, a.QP.Modify(verbs.QPAttr{State: verbs.StateSQD, NotifyDrained: true}, verbs.AttrState|verbs.AttrNotifyDrained))
		a.MoveTo(verbs.StateRTS)
	}
	ctx := rig.Context(t)
	for i := range events {
		if e, err := near.NextEvent(ctx); err != nil || e.Type != verbs.EventSQDrained || e.QP != a.QP {
			t.Fatalf("event %d is %+v, %v", i, e, err)
		}
	}
}
