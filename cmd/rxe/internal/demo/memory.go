package demo

import (
	"cmp"
	"context"
	"net"

	"github.com/rxed/rxed/bench"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// inMemory is two devices in this process.
type inMemory struct{ server, client *verbs.Device }

func startInMemory() (pair, error) {
	server, client, err := embedded.Pair()
	return inMemory{server, client}, err
}

func (m inMemory) run(ctx context.Context, t trial) (result bench.Result, err error) {
	c := bench.Defaults(t.test)
	if c.Size, c.Verify = t.size, t.verify; t.verify {
		c.Iterations = verifiedMessages
	} else {
		c.Duration = measureTime
	}
	serverConn, clientConn := net.Pipe()
	served := make(chan error)
	go func() { served <- bench.Server(ctx, m.server, serverConn, c, bench.Output{}) }()
	err = bench.Client(ctx, m.client, clientConn, c, bench.Output{Result: func(r bench.Result) { result = r }})
	return result, cmp.Or(err, <-served)
}

func (m inMemory) close() error { return cmp.Or(m.client.Close(), m.server.Close()) }
