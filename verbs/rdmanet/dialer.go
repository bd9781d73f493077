package rdmanet

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/rxed/rxed/verbs"
)

// A Dialer holds the options for connecting. The zero value is fine, and goroutines may share one.
type Dialer struct {
	// Device is the one to use. If it is nil, each dial takes the daemon's device that has LocalAddr, or
	// else the one that the route to the peer leads through. That works again after a restart of the daemon.
	Device *verbs.Device
	// Socket is the daemon's, if Device is nil. See [verbs.WithSocket].
	Socket string
	// LocalAddr is the address to dial from. If it is zero, the route decides.
	LocalAddr netip.Addr

	// Timeout bounds a dial. Without it, one to a silent host fails after 17 s.
	Timeout time.Duration
	// KeepAlive is after how long a silence the peer's device is probed. 0 is 15 s, and a negative time is never.
	KeepAlive time.Duration
	// UserTimeout is the longest outage that a connection is sure to survive. It fails with ETIMEDOUT once
	// data or a probe has gone unanswered for up to 2.3 times as long. After an outage it may take up to
	// 2/7 of this time to resume. 0 is 30 s.
	UserTimeout time.Duration
	// BufferSize is how many bytes may be unread before a writer blocks, from 4 KiB to 64 MiB. The
	// smaller of the two ends' values holds. 0 is 1 MiB.
	BufferSize int
	// TrafficClass is the IP header's: the DSCP times 4.
	TrafficClass uint8
}

// Dial connects to the listener at "host:port", like a [Dialer] with only a Device. The context bounds
// only the connecting.
func Dial(ctx context.Context, dev *verbs.Device, address string) (*Conn, error) {
	if dev == nil {
		return nil, errNoDevice
	}
	return (&Dialer{Device: dev}).dial(ctx, network, address)
}

// Dial is DialContext without a context.
func (d *Dialer) Dial(network, address string) (net.Conn, error) {
	return d.DialContext(context.Background(), network, address)
}

// DialContext connects to the listener at "host:port", and returns a [*Conn]. The network is "rdma". So that
// the method can stand in for that of [net.Dialer], "tcp" means the same, and "tcp4" and "tcp6" pick an
// IP version. The context bounds only the connecting.
func (d *Dialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := d.dial(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (d *Dialer) dial(ctx context.Context, networkName, address string) (*Conn, error) {
	r := route{place: placeOf(d.Device, d.Socket), source: d.LocalAddr, settings: settings{d.KeepAlive, d.UserTimeout, d.BufferSize, d.TrafficClass}}
	if err := r.complete(ctx); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	if d.Timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, d.Timeout)
		defer cancel()
	}
	candidates, err := lookup(ctx, networkName, address)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	var first error
	for _, r.dest = range candidates {
		c, err := sessions.dial(ctx, r)
		if err == nil {
			return c, nil
		}
		first = cmp.Or[error](first, &net.OpError{Op: "dial", Net: network, Addr: Addr{r.dest}, Err: cmp.Or(ctx.Err(), err)})
		if !errors.Is(err, syscall.ENETUNREACH) && !errors.Is(err, syscall.EHOSTUNREACH) {
			break
		}
	}
	return nil, first
}

// A route is all that connections must have in common to share a session.
type route struct {
	place
	settings
	source netip.Addr
	dest   netip.AddrPort
}

// connect returns a new session, which does not run yet.
func (r *route) connect(ctx context.Context) (*session, error) {
	devices, err := r.open(func(all []verbs.DeviceInfo) []verbs.DeviceInfo {
		return owner(all, r.source, r.dest.Addr(), routeSource(r.dest))
	})
	if err != nil {
		return nil, err
	}
	defer closeDevices(devices)
	l, err := newLink(devices[0], r.buffer)
	if err != nil {
		return nil, err
	}
	config := l.config(&r.settings)
	config.Source = r.source
	var peer hello
	if l.conn, err = l.qp.Dial(ctx, r.dest.String(), config); err == nil {
		peer, err = decodeHello(l.conn.PrivateData())
	}
	if err != nil {
		_ = l.close() // The first error is the one to report.
		return nil, bareError(err)
	}
	return newSession(l, peer, &r.settings, nil), nil
}

// bareError strips the operation from an error of package verbs, since a [net.OpError] will name it.
func bareError(err error) error {
	if errors.Is(err, errForeignPeer) {
		return err
	}
	return cmp.Or(errors.Unwrap(err), err)
}
