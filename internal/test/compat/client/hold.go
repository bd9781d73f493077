package main

import (
	"context"
	"fmt"
	"os/signal"
	"syscall"

	"github.com/rxed/rxed/verbs"
)

// hold keeps a connected QP for rxe to list and to make fail, until SIGTERM.
func hold(ctx context.Context, dev *verbs.Device, _ string) {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	qp := must(must(dev.AllocPD()).CreateQP(verbs.QPConfig{SendCQ: must(dev.CreateCQ(1))}))
	self := must(qp.Endpoint())
	check(qp.Connect(self, self))
	fmt.Printf("holding QP %d\n", qp.QPN())
	event := must(dev.NextEvent(ctx))
	expect("the event's type", event.Type, verbs.EventQPFatal)
	expect("the event's QP", event.QP, qp)
	fmt.Println("the QP has failed")
	<-ctx.Done()
}
