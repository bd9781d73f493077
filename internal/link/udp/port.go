package udp

import (
	"fmt"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/transport"
)

// A port is one shard's [link.Port]. Its two halves are in send.go and receive.go.
type port struct {
	link  *Link
	shard int
	epoll [1]int // It watches the shard's receive sockets.
	now   transport.Time

	out    outbox
	in     inbox
	mirror mirror

	counts [numCounters]atomic.Uint64
}

type counter uint8

const (
	dropMalformed counter = iota
	dropICRC
	dropLinkDown
	dropQueueFull
	dropDenied
	dropFirewalled
	dropTooBig
	dropUnsent
	sentTrains
	receivedTrains
	fallbacks
	numCounters
)

var counterNames = [numCounters]string{
	dropMalformed:  "drop_malformed",
	dropICRC:       "drop_icrc",
	dropLinkDown:   "drop_link_down",
	dropQueueFull:  "drop_send_queue_full",
	dropDenied:     "udp_source_denied",
	dropFirewalled: "udp_tx_firewalled",
	dropTooBig:     "udp_tx_too_big",
	dropUnsent:     "udp_tx_failed",
	sentTrains:     "udp_sent_trains",
	receivedTrains: "udp_rcvd_trains",
	fallbacks:      "udp_train_fallbacks",
}

func newPort(l *Link, shard int) (*port, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("make an epoll instance: %w; raise the limit on open files", err)
	}
	p := &port{link: l, shard: shard, epoll: [1]int{epoll}}
	p.out.init()
	p.in.init()
	return p, nil
}

// watch has the port receive from a socket, until that is closed.
func (p *port) watch(s *socket) error {
	return unix.EpollCtl(p.epoll[0], unix.EPOLL_CTL_ADD, s.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(s.fd)})
}

func (p *port) count(c counter, n int) { p.counts[c].Add(uint64(n)) }

func (p *port) Counters(add func(name string, value uint64)) {
	for c, name := range counterNames {
		add(name, p.counts[c].Load())
	}
}

func (p *port) Depth() int                     { return p.link.State().ReceiveDepth }
func (p *port) Descriptors() []int             { return p.epoll[:] }
func (p *port) Sleep() transport.Time          { return transport.Never }
func (p *port) Wake()                          { p.in.nextScan = 0 }
func (p *port) Mirror(show func(frame []byte)) { p.mirror.show = show }
