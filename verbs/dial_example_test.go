package verbs_test

import (
	"bytes"
	"context"
	"fmt"

	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// The connection manager connects two QPs by address, with no other channel between the programs.
func ExampleQP_Dial() {
	ctx := context.Background()
	devA, devB, err := embedded.Pair()
	check(err)
	defer devA.Close()
	defer devB.Close()
	client, server := newHost(devA), newHost(devB)

	listener := must(devB.Listen(verbs.RC, ":7471"))
	go func() {
		request := must(listener.Next(ctx))
		conn := must(request.Accept(ctx, server.qp, verbs.ConnConfig{}))
		defer conn.Close()
		name := bytes.TrimRight(conn.PrivateData(), "\x00")
		check(server.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: fmt.Appendf(nil, "hello, %s", name)}))
		server.next()
	}()

	check(client.qp.PostRecv(verbs.RecvWR{SGEs: []verbs.SGE{client.mr.SGE(0, 100)}}))
	conn := must(client.qp.Dial(ctx, "192.0.2.2:7471", verbs.ConnConfig{PrivateData: []byte("Ada")}))
	defer conn.Close()
	fmt.Printf("%s\n", client.mr.Bytes()[:client.next().Length])
	<-conn.Done()
	fmt.Println(conn.RemoteAddr(), "has disconnected")
	// Output:
	// hello, Ada
	// 192.0.2.2:7471 has disconnected
}
