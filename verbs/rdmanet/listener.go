package rdmanet

import (
	"context"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/rxed/rxed/verbs"
)

const handshakeTimeout = 30 * time.Second

// maxWaiting bounds the connections that are being made or wait for Accept. Further requests wait
// in the device's backlog.
const maxWaiting = 64

type listener struct {
	dev      *verbs.Device
	requests *verbs.Listener
	ready    chan *Conn
	ctx      context.Context // Its cause is why no more connections will come.
	stop     context.CancelCauseFunc
	running  sync.WaitGroup
}

// Listen takes connections at "host:port". An empty host is every address of the device, and port
// 0 picks a free one. The connections that Accept returns are of type [*Conn].
func Listen(dev *verbs.Device, address string) (net.Listener, error) {
	if dev == nil {
		return nil, errNoDevice
	}
	requests, err := dev.Listen(verbs.RC, address)
	if err != nil {
		return nil, err
	}
	l := &listener{dev: dev, requests: requests, ready: make(chan *Conn)}
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.running.Go(l.serve)
	return l, nil
}

// serve connects peers side by side, so that one that stalls holds up no other.
func (l *listener) serve() {
	places := make(chan struct{}, maxWaiting)
	for {
		places <- struct{}{}
		request, err := l.requests.Next(l.ctx)
		if errors.Is(err, syscall.ENOMEM) { // That request has been rejected, and the next may fit.
			<-places
			continue
		}
		if err != nil {
			l.stop(err)
			return
		}
		l.running.Go(func() {
			defer func() { <-places }()
			if c := l.connect(request); c != nil {
				l.offer(c)
			}
		})
	}
}

// connect returns nil if it fails. That is the peer's to report, as with TCP.
func (l *listener) connect(request *verbs.ConnRequest) *Conn {
	peer, err := ringOf(request.PrivateData())
	var end *link
	if err == nil {
		end, err = newLink(l.dev)
	}
	if err != nil {
		_ = request.Reject(nil)
		return nil
	}
	end.peer = peer
	// The peer says how long to wait for it, and could hold its place for many minutes.
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	if end.conn, err = request.Accept(ctx, end.qp, end.config()); err != nil {
		_ = end.close()
		return nil
	}
	return newConn(end)
}

func (l *listener) offer(c *Conn) {
	select {
	case l.ready <- c:
	case <-l.ctx.Done():
		_ = c.Close() // Nobody has written to it.
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.ready:
		return c, nil
	case <-l.ctx.Done():
		return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: context.Cause(l.ctx)}
	}
}

func (l *listener) Close() error {
	l.stop(net.ErrClosed)
	err := l.requests.Close()
	l.running.Wait()
	return err
}

func (l *listener) Addr() net.Addr { return Addr{l.requests.Addr()} }
