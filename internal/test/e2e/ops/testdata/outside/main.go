// This is a user's program, in a module of its own. It sends a message through a running rxed.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/rxed/rxed/verbs"
)

func main() {
	dev := must(verbs.Open())
	defer dev.Close()
	pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(16))
	mr := must(pd.AllocMR(4096, verbs.AccessLocalWrite))
	a, b := must(pd.CreateQP(verbs.QPConfig{SendCQ: cq})), must(pd.CreateQP(verbs.QPConfig{SendCQ: cq}))
	endA, endB := must(a.Endpoint()), must(b.Endpoint())
	check(a.Connect(endA, endB))
	check(b.Connect(endB, endA))

	check(b.PostRecv(verbs.RecvWR{SGEs: []verbs.SGE{mr.SGE(0, 100)}}))
	check(a.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("hello from outside")}))
	var done [1]verbs.Completion
	must(cq.Wait(context.Background(), done[:]))
	check(done[0].Err())
	fmt.Printf("received %q\n", mr.Bytes()[:done[0].Length])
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
