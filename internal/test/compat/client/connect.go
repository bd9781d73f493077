package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/rxed/rxed/verbs"
)

const refusal = "not yet"

// listenVerbs rejects one request and accepts the next. At the end it disconnects.
func listenVerbs(ctx context.Context, dev *verbs.Device, address string) {
	e := newEnd(ctx, dev, listenerSeed, dialerSeed)
	listener := must(dev.Listen(verbs.RC, address))
	fmt.Println("listening")
	check(must(listener.Next(ctx)).Reject([]byte(refusal)))
	conn := must(must(listener.Next(ctx)).Accept(ctx, e.qp, verbs.ConnConfig{PrivateData: encode(e.shared.Remote())}))
	e.exercise(decode(conn.PrivateData()))
	e.receive()
	e.do(verbs.SendWR{Op: verbs.OpSend}, verbs.CompletedSend)
	check(errors.Join(conn.Disconnect(ctx), conn.Close()))
}

func dialVerbs(ctx context.Context, dev *verbs.Device, address string) {
	e := newEnd(ctx, dev, dialerSeed, listenerSeed)
	config := verbs.ConnConfig{PrivateData: encode(e.shared.Remote())}
	_, err := e.qp.Dial(ctx, address, config)
	rejection, rejected := errors.AsType[*verbs.RejectError](err)
	if !rejected {
		panic(fmt.Sprint("the first dial gave ", err, ", want a rejection"))
	}
	expectBytes("the rejection", rejection.PrivateData[:len(refusal)], []byte(refusal))

	conn := must(e.qp.Dial(ctx, address, config))
	e.exercise(decode(conn.PrivateData()))
	// The answer proves that this has arrived. Its ACK may be lost, and then the disconnection flushes it.
	check(e.qp.PostSend(verbs.SendWR{Op: verbs.OpSend}))
	e.receive()
	<-conn.Done()
	check(conn.Close())
}

func encode(r verbs.Remote) []byte { return must(binary.Append(nil, binary.BigEndian, r)) }

func decode(b []byte) (r verbs.Remote) {
	must(binary.Decode(b, binary.BigEndian, &r))
	return r
}
