package verbs_test

import (
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

func TestImpossibleIndicesAreNotBelieved(t *testing.T) {
	e := rig.NewEnd(t, rig.Loopback(t, 1).Open(t), rig.Options{})
	e.CQ.OverwriteTail(uint32(e.CQ.Depth()) + 1)
	rig.Refused(t, rig.Err(e.CQ.Poll(make([]verbs.Completion, 1))), syscall.EIO, "overwritten")

	depth := e.QP.Config().RecvDepth
	rig.Check(t, e.QP.PostRecv(make([]verbs.RecvWR, depth)...))
	e.QP.OverwriteRecvHead(uint32(depth) + 1)
	rig.Refused(t, e.QP.PostRecv(verbs.RecvWR{}), verbs.ErrQueueFull)
}
