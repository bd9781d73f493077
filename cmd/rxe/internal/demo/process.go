package demo

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/rxed/rxed/bench"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// inProcess is two devices in this process.
type inProcess struct{ server, client *verbs.Device }

func startInMemory() (pair, error) {
	server, client, err := embedded.Pair()
	return inProcess{server, client}, err
}

// startOnLoopback gives each device a loopback address, which no other demo has.
func startOnLoopback() (pair, error) {
	open := func(n byte) (*verbs.Device, error) {
		address := netip.AddrFrom4([4]byte{127, 128 | byte(os.Getpid()>>8), byte(os.Getpid()), n})
		return embedded.Open("lo", embedded.WithLink(embedded.LinkUDP), embedded.WithAddresses(address))
	}
	server, err := open(1)
	if err != nil {
		return nil, err
	}
	client, err := open(2)
	if err != nil {
		return nil, errors.Join(err, server.Close())
	}
	return inProcess{server, client}, nil
}

func (m inProcess) run(ctx context.Context, t trial) (result bench.Result, err error) {
	c := bench.Defaults(t.test)
	c.Size, c.Verify = t.size, t.verify
	if t.verify {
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

func (m inProcess) close() error { return cmp.Or(m.client.Close(), m.server.Close()) }
