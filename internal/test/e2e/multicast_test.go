package e2e

import (
	"net/netip"
	"testing"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
)

func TestMulticastReachesEachMemberOnce(t *testing.T) {
	const size = 1000
	a, b := twoNodes(t, netlab.Wire{Queues: 2}, "--workers", "3")
	for address, flags := range map[string]verbs.CompletionFlags{"239.1.2.3": verbs.WithGRH, "ff0e::1:2": verbs.WithGRH | verbs.WithIPv6} {
		t.Run(address, func(t *testing.T) {
			group := netip.MustParseAddr(address)
			var members []*rig.End
			for _, n := range []node{a, a, a, a, b, b, b, b} { // Each worker has one, and one of them two.
				e := rig.NewEnd(t, n.Open(t), rig.Options{QP: verbs.QPConfig{Type: verbs.UD}})
				rig.Check(t, e.QP.AttachMulticast(group))
				e.Recv(0, 0, verbs.GRHSize+size)
				members = append(members, e)
			}
			// Each sends in turn and then leaves. A second copy would take the next round's receive.
			for i, sender := range members {
				data := sender.Fill(2*size, size, uint32(i))
				sender.Post(verbs.SendWR{Op: verbs.OpSend, SGEs: sender.Range(2*size, size), To: sender.Destination(group, verbs.MulticastQPN)})
				sender.Expect(verbs.Completion{Op: verbs.CompletedSend, Length: size})
				for _, e := range members[i:] {
					e.Expect(verbs.Completion{Op: verbs.CompletedRecv, Length: verbs.GRHSize + size, Flags: flags, SrcQP: sender.QP.QPN()})
					e.ExpectBytes(verbs.GRHSize, data)
					e.Recv(0, 0, verbs.GRHSize+size)
				}
				rig.Check(t, sender.QP.DetachMulticast(group))
			}
			for _, e := range members {
				e.ExpectNone()
			}
		})
	}
}
