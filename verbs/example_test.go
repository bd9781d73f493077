package verbs_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// A host has what one end of a connection needs.
type host struct {
	cq *verbs.CQ
	mr *verbs.MR
	qp *verbs.QP
}

func newHost(dev *verbs.Device) host {
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(256))
	mr := must(pd.AllocMR(4096, verbs.AccessLocalWrite|verbs.AccessRemote))
	return host{cq, mr, must(pd.CreateQP(verbs.QPConfig{SendCQ: cq, SignalAll: true}))}
}

// twoHosts connects two devices on an in-memory link. Real hosts would each call verbs.Open, and
// exchange their endpoints over some other channel.
func twoHosts() (a, b host, stop func()) {
	devA, devB, err := embedded.Pair()
	check(err)
	a, b = newHost(devA), newHost(devB)
	endA, endB := must(a.qp.Endpoint()), must(b.qp.Endpoint())
	check(a.qp.Connect(endA, endB))
	check(b.qp.Connect(endB, endA))
	return a, b, func() { check(errors.Join(devA.Close(), devB.Close())) }
}

func (h host) next() verbs.Completion {
	var done [1]verbs.Completion
	must(h.cq.Wait(context.Background(), done[:]))
	return done[0]
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// A SEND lands in a receive that the peer has posted.
func Example() {
	a, b, stop := twoHosts()
	defer stop()

	check(b.qp.PostRecv(verbs.RecvWR{ID: 1, SGEs: []verbs.SGE{b.mr.SGE(0, 100)}}))
	check(a.qp.PostSend(verbs.SendWR{ID: 2, Op: verbs.OpSend, Inline: []byte("hello")}))

	received := b.next()
	fmt.Printf("%v %q\n", received.Op, b.mr.Bytes()[:received.Length])
	fmt.Println(a.next().Op)
	// Output:
	// RECV "hello"
	// SEND
}

// WRITE, READ and atomics reach the peer's memory without the peer's program taking part.
func ExampleQP_PostSend() {
	a, b, stop := twoHosts()
	defer stop()
	there := b.mr.Remote()

	n := copy(a.mr.Bytes(), "one-sided")
	check(a.qp.PostSend(
		verbs.SendWR{Op: verbs.OpWrite, SGEs: []verbs.SGE{a.mr.SGE(0, n)}, Remote: there},
		verbs.SendWR{Op: verbs.OpRead, SGEs: []verbs.SGE{a.mr.SGE(100, 5)}, Remote: there.Add(4)},
		verbs.SendWR{Op: verbs.OpFetchAdd, SGEs: []verbs.SGE{a.mr.SGE(200, 8)}, Remote: there.Add(64), Operand: 1},
	))
	fmt.Println(a.next().Op, a.next().Op, a.next().Op)
	fmt.Printf("%s\n", a.mr.Bytes()[100:105])
	// Output:
	// RDMA_WRITE RDMA_READ FETCH_ADD
	// sided
}

// A request that fails says so in its completion.
func ExampleCompletion_Err() {
	a, b, stop := twoHosts()
	defer stop()

	check(a.qp.PostSend(verbs.SendWR{Op: verbs.OpWrite, Inline: []byte("too far"), Remote: b.mr.Remote().Add(4095)}))
	done := a.next()
	fmt.Println(errors.Is(done.Err(), verbs.StatusRemoteAccess))
	fmt.Println(done.Cause)
	// Output:
	// true
	// the peer refused access; check the remote key, range and rights
}
