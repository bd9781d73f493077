package fabric

import (
	"slices"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/framing"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

// trainLength is how many frames cross an inbox at once.
const trainLength = 64

// A Port receives from one of some inboxes, and sends to any of them. With a rule for which inbox a
// train goes to, it makes a [link.Port].
type Port struct {
	*framing.Framer
	*Inbox
	queues  []framing.Queue
	blocked []*framing.Queue // Those that have frames waiting. A full inbox delays no other.

	open    func(frames [][]byte) // Made once, since making a closure allocates.
	deliver func(*link.Train)
}

// NewPorts returns n ports that are joined to each other. state gives each the state of its link.
// Ports that are all inside one device are internal: see [framing.Queue].
func NewPorts(n int, internal bool, state func(port int) *link.State) ([]*Port, error) {
	var ports []*Port
	for i := range n {
		inbox, err := NewInbox()
		if err != nil {
			for _, p := range ports {
				p.Close()
			}
			return nil, err
		}
		p := &Port{Framer: framing.New(func() *link.State { return state(i) }), Inbox: inbox}
		open := p.Open
		if internal {
			open = p.OpenInternal
		}
		p.open = func(frames [][]byte) { open(frames, p.deliver) }
		ports = append(ports, p)
	}
	for _, from := range ports {
		for _, to := range ports {
			from.queues = append(from.queues, framing.Queue{Outlet: to.Inbox, Internal: internal})
		}
	}
	return ports, nil
}

// RoomAt is [link.Port.Room] for the way to one port.
func (p *Port) RoomAt(port int) int {
	if p.queues[port].Blocked() {
		return 0
	}
	return trainLength
}

// SendTo is [link.Port.Send] for the way to one port.
func (p *Port) SendTo(port int, path *link.Path, train []wire.Packet) (bytes int) {
	q := &p.queues[port]
	defer p.watch(q, q.Blocked())
	return p.Send(q, path, train)
}

// Flush implements [link.Port].
func (p *Port) Flush() (backlog bool) {
	if len(p.blocked) > 0 {
		p.blocked = slices.DeleteFunc(p.blocked, func(q *framing.Queue) bool { return !q.Flush() })
	}
	return len(p.blocked) > 0
}

// Receive implements [link.Port].
func (p *Port) Receive(_ transport.Time, deliver func(*link.Train)) int {
	p.deliver = deliver
	n := p.Inbox.Receive(p.open)
	if n == trainLength { // A shard may send two trains in the time between two calls.
		n += p.Inbox.Receive(p.open)
	}
	return n
}

// Forward passes a train that has arrived on to another port.
func (p *Port) Forward(port int, t *link.Train) {
	q := &p.queues[port]
	defer p.watch(q, q.Blocked())
	p.Framer.Forward(q, t)
}

// watch lists a queue that has become blocked.
func (p *Port) watch(q *framing.Queue, wasBlocked bool) {
	if q.Blocked() && !wasBlocked {
		p.blocked = append(p.blocked, q)
	}
}
