package rdmanet

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/rxed/rxed/verbs"
)

const (
	handshakeTimeout = 30 * time.Second
	// maxHandshakes bounds the sessions that are being made on a device. Further requests wait in its backlog.
	maxHandshakes = 64
	// rebindInterval is how often a listener looks for a daemon that has stopped.
	rebindInterval = 100 * time.Millisecond
)

// A ListenConfig holds the options for listening. The zero value is fine.
type ListenConfig struct {
	// Device is the one to use, and Accept fails once it is lost. If it is nil, the listener takes the
	// daemon's device that has the address, or for an empty host all of them. If that daemon stops, its
	// connections fail, but Accept waits, and the listener has the same port on the next daemon.
	Device *verbs.Device
	// Socket is the daemon's, if Device is nil. See [verbs.WithSocket].
	Socket string

	// These are as in a [Dialer].
	KeepAlive   time.Duration
	UserTimeout time.Duration
	BufferSize  int
	// TrafficClass is too, but 0 stands for the dialer's.
	TrafficClass uint8
}

// Listen takes connections at "host:port", like a [ListenConfig] with only a Device.
func Listen(dev *verbs.Device, address string) (net.Listener, error) {
	if dev == nil {
		return nil, errNoDevice
	}
	return (&ListenConfig{Device: dev}).Listen(context.Background(), network, address)
}

// Listen takes connections at "host:port". An empty host is every address, and port 0 picks a free one. The
// network is as for [Dialer.DialContext], and the context bounds only the lookup of the host. The
// connections that Accept returns are of type [*Conn]. Up to 4096 wait for it, and any more are refused.
func (lc *ListenConfig) Listen(ctx context.Context, networkName, address string) (net.Listener, error) {
	l := newListener(placeOf(lc.Device, lc.Socket), settings{lc.KeepAlive, lc.UserTimeout, lc.BufferSize, lc.TrafficClass})
	if err := l.complete(ctx); err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	local, err := lookup(ctx, networkName, address)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	b, err := l.bind(local[0])
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Addr: Addr{local[0]}, Err: err}
	}
	l.addr = b.ports[0].Addr()
	l.ctx, l.stop = context.WithCancelCause(context.Background())
	l.running.Go(func() { l.stop(l.run(b, netip.AddrPortFrom(local[0].Addr(), l.addr.Port()))) })
	return l, nil
}

// A binding is a listener's port on each of its devices.
type binding struct {
	devices []*device
	ports   []*verbs.Listener
}

func (b *binding) close() {
	for _, p := range b.ports {
		_ = p.Close() // It fails only with its device.
	}
	closeDevices(b.devices)
}

func (l *listener) bind(address netip.AddrPort) (*binding, error) {
	devices, err := l.open(func(all []verbs.DeviceInfo) []verbs.DeviceInfo {
		if address.Addr().IsUnspecified() {
			return all
		}
		return owner(all, address.Addr())
	})
	if err != nil {
		return nil, err
	}
	b := &binding{devices: devices}
	for _, d := range devices {
		p, err := d.Listen(verbs.RC, address.String())
		if err != nil {
			b.close()
			return nil, bareError(err)
		}
		b.ports, address = append(b.ports, p), netip.AddrPortFrom(address.Addr(), p.Addr().Port())
	}
	return b, nil
}

// run serves one daemon after the other, and returns why it cannot go on.
func (l *listener) run(b *binding, address netip.AddrPort) error {
	for {
		err := l.serveAll(b)
		if l.device != nil || !errors.Is(err, verbs.ErrDeviceLost) {
			return err
		}
		for b = nil; b == nil; {
			select {
			case <-l.ctx.Done():
				return net.ErrClosed
			case <-time.After(rebindInterval):
			}
			// A daemon that is starting may lack its socket's rights, or its addresses.
			b, err = l.bind(address)
			if errors.Is(err, syscall.EADDRINUSE) {
				return err
			}
		}
	}
}

// serveAll serves a binding until one of its devices fails, and closes it.
func (l *listener) serveAll(b *binding) error {
	defer b.close()
	ctx, stop := context.WithCancelCause(l.ctx)
	defer stop(nil)
	var serving sync.WaitGroup
	for i, d := range b.devices {
		serving.Go(func() { stop(l.serve(ctx, &serving, d, b.ports[i])) })
	}
	serving.Wait()
	return context.Cause(ctx)
}

// serve connects peers side by side, so that one that stalls holds up no other.
func (l *listener) serve(ctx context.Context, serving *sync.WaitGroup, d *device, port *verbs.Listener) error {
	places := make(chan struct{}, maxHandshakes)
	for {
		places <- struct{}{}
		request, err := port.Next(ctx)
		if errors.Is(err, syscall.ENOMEM) { // That request has been rejected, and the next may fit.
			<-places
			continue
		}
		if err != nil {
			return err
		}
		serving.Go(func() {
			defer func() { <-places }()
			if s := l.connect(ctx, d, request); s != nil {
				l.adopt(s)
			}
		})
	}
}

// connect returns nil if it fails. That is the peer's to report, as with TCP.
func (l *listener) connect(ctx context.Context, d *device, request *verbs.ConnRequest) *session {
	peer, err := decodeHello(request.PrivateData())
	var end *link
	if err == nil && !l.full() {
		end, _ = newLink(d, min(l.buffer, peer.buffer))
	}
	if end == nil {
		_ = request.Reject(nil)
		return nil
	}
	// The peer says how long to wait for it, and could hold its place for many minutes.
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if end.conn, err = request.Accept(ctx, end.qp, end.config(&l.settings)); err != nil {
		_ = end.close()
		return nil
	}
	return newSession(end, peer, &l.settings, l)
}
