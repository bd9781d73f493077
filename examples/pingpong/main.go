// Pingpong bounces a message between two hosts over a reliable connection. Either end may be
// rdma-core's ibv_rc_pingpong instead, on any RoCEv2 device.
//
//	server$ pingpong              or   ibv_rc_pingpong -g GID_INDEX
//	client$ pingpong SERVER       or   ibv_rc_pingpong -g GID_INDEX SERVER
//
// Both ends must agree on -s, -n and -m. The daemon's socket comes from $RXED_SOCKET.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/rxed/rxed/verbs"
)

var (
	port       = flag.Int("p", 18515, "TCP port on which the two ends meet")
	size       = flag.Int("s", 4096, "bytes in a message")
	iterations = flag.Int("n", 1000, "round trips")
	mtu        = flag.Uint("m", 1024, "path MTU")
)

// patience is how long the peer may stay silent.
const patience = 30 * time.Second

func main() {
	flag.Parse()
	if err := run(flag.Arg(0)); err != nil {
		fmt.Fprintln(os.Stderr, "pingpong:", err)
		os.Exit(1)
	}
}

func run(server string) error {
	dev, err := verbs.Open()
	if err != nil {
		return err
	}
	defer dev.Close() // That closes all that was made on it.

	p, err := newPlayer(dev)
	if err != nil {
		return err
	}
	meet, round := p.accept, p.echo
	if server != "" {
		meet, round = func() error { return p.dial(server) }, p.ping
	}
	if err := meet(); err != nil {
		return err
	}
	start := time.Now()
	for range *iterations {
		if err := round(); err != nil {
			return err
		}
	}
	fmt.Printf("%d round trips of %d bytes in %v\n", *iterations, *size, time.Since(start).Round(time.Microsecond))
	return nil
}

// A player is one end. It sends from the first half of its region, and receives into the second.
type player struct {
	cq *verbs.CQ
	mr *verbs.MR
	qp *verbs.QP

	sent, received int // Completions that nothing has waited for yet.
}

func newPlayer(dev *verbs.Device) (*player, error) {
	pd, err := dev.AllocPD()
	if err != nil {
		return nil, err
	}
	p := &player{}
	if p.cq, err = dev.CreateCQ(4); err != nil {
		return nil, err
	}
	if p.mr, err = pd.AllocMR(*size*2, verbs.AccessLocalWrite); err != nil {
		return nil, err
	}
	if p.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: p.cq, SignalAll: true}); err != nil {
		return nil, err
	}
	return p, p.postRecv()
}

func (p *player) outgoing() []byte { return p.mr.Bytes()[:*size] }
func (p *player) incoming() []byte { return p.mr.Bytes()[*size:] }

func (p *player) postRecv() error {
	return p.qp.PostRecv(verbs.RecvWR{SGEs: []verbs.SGE{p.mr.SGE(*size, *size)}})
}

// ping is the client's round.
func (p *player) ping() error {
	_, _ = rand.Read(p.outgoing()) // It never fails.
	if err := p.send(); err != nil {
		return err
	}
	if err := p.await(&p.received); err != nil {
		return err
	}
	if !bytes.Equal(p.incoming(), p.outgoing()) {
		return errors.New("the message came back changed; give both ends the same -s")
	}
	return p.postRecv()
}

// echo is the server's round.
func (p *player) echo() error {
	if err := p.await(&p.received); err != nil {
		return err
	}
	copy(p.outgoing(), p.incoming())
	if err := p.postRecv(); err != nil {
		return err
	}
	return p.send()
}

func (p *player) send() error {
	if err := p.qp.PostSend(verbs.SendWR{Op: verbs.OpSend, SGEs: []verbs.SGE{p.mr.SGE(0, *size)}}); err != nil {
		return err
	}
	return p.await(&p.sent)
}

// await takes one completion of the kind that a field counts. The two kinds come in any order.
func (p *player) await(count *int) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for *count == 0 {
		var done [1]verbs.Completion
		if _, err := p.cq.Wait(ctx, done[:]); err != nil {
			return fmt.Errorf("wait for the peer: %w", err)
		}
		switch c := &done[0]; {
		case c.Err() != nil:
			return c.Err()
		case c.Op.IsRecv():
			p.received++
		default:
			p.sent++
		}
	}
	*count--
	return nil
}
