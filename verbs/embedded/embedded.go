// Package embedded runs rxed's engine inside the calling process, with no daemon.
//
// Posting and polling then run the device on the caller's own thread, which gives the lowest
// latency. A background goroutine takes over within a millisecond of the last such call, so peers
// are served while the program does something else. Opening a device raises GOMAXPROCS to two more
// than the number of embedded devices, if it is lower.
//
// Close a device before the process exits: a peer may still be owed an acknowledgement.
package embedded

import (
	"errors"
	"net/netip"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/rxed/rxed/internal/control"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/auto"
	"github.com/rxed/rxed/internal/link/fabric"
	"github.com/rxed/rxed/internal/link/loopback"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/verbs"
)

// An Option configures a device. A device has one worker, and on an interface it has the defaults of
// rxed's --xdp-mode, --zero-copy and --allow.
type Option interface {
	apply(*auto.Config) error
}

// A Link is a way for packets to reach an interface.
type Link string

// The links. Without a choice, [Open] takes XDP where it can, and otherwise UDP with a warning.
const (
	LinkAuto Link = "auto"
	LinkXDP  Link = "xdp" // AF_XDP sockets, which need the privileges that rxed needs for them.
	LinkUDP  Link = "udp" // UDP sockets, which need none.
)

type linkOption Link

func (o linkOption) apply(c *auto.Config) error { return c.Link.Set(string(o)) }

// WithLink chooses the link of [Open].
func WithLink(l Link) Option { return linkOption(l) }

type addressOption []netip.Addr

func (o addressOption) apply(c *auto.Config) error {
	for _, ip := range o {
		c.Addresses = append(c.Addresses, ip.Unmap().WithZone(""))
	}
	return nil
}

// WithAddresses has [Open] serve only these addresses of the interface. Several devices can then share
// one on the UDP link, and on "lo" any address of 127.0.0.0/8 will do.
func WithAddresses(addresses ...netip.Addr) Option { return addressOption(addresses) }

// Open starts a device on a network interface, on which no rxed may be running. It writes warnings about
// its link to the standard error.
func Open(iface string, options ...Option) (*verbs.Device, error) {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{NameKey: "name", MessageKey: "message", ConsoleSeparator: ": "})
	log := zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), zap.WarnLevel)).Named("rxed")
	config := auto.Config{Interface: iface, Workers: 1, Log: log}
	for _, o := range options {
		if o == nil {
			continue
		}
		if err := o.apply(&config); err != nil {
			return nil, err
		}
	}
	l, err := auto.Open(config)
	if err != nil {
		return nil, err
	}
	return start("rxed0", l)
}

// Loopback starts a device whose QPs reach each other at any local address. It needs no privilege.
func Loopback(...Option) (*verbs.Device, error) {
	l, err := loopback.Open(zap.NewNop())
	if err != nil {
		return nil, err
	}
	return start("rxed0", l)
}

// Pair starts two devices, with the addresses 192.0.2.1 and 192.0.2.2, that exchange whole frames
// over a link in memory. It needs no privilege and does not touch the network.
func Pair(...Option) (a, b *verbs.Device, err error) {
	links, err := fabric.NewSwitch(2)
	if err != nil {
		return nil, nil, err
	}
	if a, err = start("rxed0", links[0]); err != nil {
		return nil, nil, errors.Join(err, links[1].Close())
	}
	if b, err = start("rxed1", links[1]); err != nil {
		return nil, nil, errors.Join(err, a.Close())
	}
	return a, b, nil
}

// An engine is a device with the server that closes it.
type engine struct {
	*nic.Device
	server *control.Server
}

func (e engine) Close() error { return e.server.Close() }

func start(name string, l link.Link) (*verbs.Device, error) {
	device, err := nic.NewDevice(nic.Config{Name: name, Link: l, Workers: 1, Log: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	e := engine{device, control.NewServer(zap.NewNop(), device)}
	conn, err := e.server.Connect()
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	d, err := verbs.Open(dial.Setter(func(o *dial.Options) { o.Conn, o.Engine = conn, e }))
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return d, nil
}
