package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"
)

const (
	// An end says that it is alive every heartbeat, and gives up on one that is silent for
	// silenceLimit. TCP alone would wait for ever on a process that has been stopped.
	heartbeat    = 2 * time.Second
	silenceLimit = 20 * time.Second
)

// A message is one line of JSON on the stream. The ends move in step, so each knows which field
// to expect. An empty message is a barrier.
type message struct {
	Hello  hello  `json:",omitzero"`
	Wiring wiring `json:",omitzero"`
	Tally  tally  `json:",omitzero"`
	Sent   uint64 `json:",omitzero"` // The SENDs of a round, once they have all completed.
	Last   bool   `json:",omitzero"` // No batch of verified requests follows.

	// These two may come at any time.
	Alive   bool   `json:",omitzero"`
	Failure string `json:",omitzero"`
}

// A peer is the other end, as seen through the stream.
type peer struct {
	role    role
	conn    net.Conn
	inbox   chan message
	cancel  context.CancelCauseFunc
	aborted sync.Once
	helpers sync.WaitGroup
}

// newPeer also returns a context that ends, with the reason, if the peer fails or goes away.
func newPeer(ctx context.Context, conn net.Conn, r role) (context.Context, *peer) {
	p := &peer{role: r, conn: conn, inbox: make(chan message, 4)}
	ctx, p.cancel = context.WithCancelCause(ctx)
	p.helpers.Go(func() { p.cancel(p.listen()) })
	p.helpers.Go(func() { p.beat(ctx) })
	return ctx, p
}

// listen reads messages until there is a reason to end the run, and returns that.
func (p *peer) listen() error {
	for decoder := json.NewDecoder(p.conn); ; {
		var m message
		_ = p.conn.SetReadDeadline(time.Now().Add(silenceLimit)) // If it is closed, the read says so.
		switch err := decoder.Decode(&m); {
		case err != nil:
			return p.explain(err)
		case m.Failure != "":
			return fmt.Errorf("the %v stopped: %s", p.role, m.Failure)
		case m.Alive:
		case len(p.inbox) == cap(p.inbox):
			return fmt.Errorf("the %v is out of step; run the same version of rxeperf at both ends", p.role)
		default:
			p.inbox <- m
		}
	}
}

func (p *peer) explain(err error) error {
	_, badSyntax := errors.AsType[*json.SyntaxError](err)
	_, badType := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case badSyntax, badType:
		return fmt.Errorf("the %v is not rxeperf: %w; run rxeperf at both ends", p.role, err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the %v has been silent for %v; check that it runs and can be reached", p.role, silenceLimit)
	}
	return fmt.Errorf("the %v has gone: %w; see its own output", p.role, err)
}

func (p *peer) beat(ctx context.Context) {
	for ticks := time.Tick(heartbeat); ; {
		select {
		case <-ticks:
			p.send(message{Alive: true})
		case <-ctx.Done():
			return
		}
	}
}

// send returns no error, because listen finds a broken stream too, and knows better why.
func (p *peer) send(m message) {
	_ = p.conn.SetWriteDeadline(time.Now().Add(silenceLimit))
	_ = json.NewEncoder(p.conn).Encode(m) // One write, so messages do not mix.
}

// spoke reports whether a message waits. It is cheap enough for a polling loop.
func (p *peer) spoke() bool { return len(p.inbox) > 0 }

func (p *peer) receive(ctx context.Context) (message, error) {
	select {
	case m := <-p.inbox:
		return m, nil
	case <-ctx.Done():
		if p.spoke() { // A peer that has said its last word may leave.
			return <-p.inbox, nil
		}
		return message{}, context.Cause(ctx)
	}
}

func (p *peer) exchange(ctx context.Context, m message) (message, error) {
	p.send(m)
	return p.receive(ctx)
}

// barrier waits until the peer has come as far.
func (p *peer) barrier(ctx context.Context) error {
	_, err := p.exchange(ctx, message{})
	return err
}

// abort tells the peer why the run ends early.
func (p *peer) abort(why error) {
	p.aborted.Do(func() {
		line, _ := json.Marshal(message{Failure: why.Error()})
		// The peer may be the reason, so it is not waited for.
		defer time.AfterFunc(heartbeat, func() { p.conn.Close() }).Stop()
		_, _ = p.conn.Write(line)
	})
}

func (p *peer) close(why error) {
	if why != nil {
		p.abort(why)
	}
	p.cancel(nil)
	p.conn.Close()
	p.helpers.Wait()
}
