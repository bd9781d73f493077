package ethernet

import (
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/framing"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// trainLength is half of what the kernel sends for one system call in copy mode, so that two QPs
	// share each call.
	trainLength = 16
	// receiveBatch is how many frames a port receives at once.
	receiveBatch = 32
)

// A port is one shard's [link.Port]: its sockets, and the framing around them.
type port struct {
	*framing.Framer
	*sockets
	queue framing.Queue

	open    func(frames [][]byte) // Made once, since making a closure allocates.
	deliver func(*link.Train)
}

func newPort(c Config, shard int, state func() *link.State) (*port, error) {
	s, err := newSockets(c, shard)
	if err != nil {
		return nil, err
	}
	p := &port{Framer: framing.New(state), sockets: s}
	p.queue.Outlet, p.open = p.sockets, func(frames [][]byte) { p.Open(frames, p.deliver) }
	return p, nil
}

func (p *port) Room(*link.Path, ib.QPN) int {
	if p.queue.Blocked() {
		return 0
	}
	return trainLength
}

func (p *port) Send(path *link.Path, train []wire.Packet) (bytes int) {
	return p.Framer.Send(&p.queue, path, train)
}

func (p *port) Flush() (backlog bool) { return p.queue.Flush() }

func (p *port) Receive(_ transport.Time, deliver func(*link.Train)) int {
	p.deliver = deliver
	return p.receive(receiveBatch, p.open)
}
