// Package auto opens the link of an interface: the kind that was asked for, or else the first that works.
package auto

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/ethernet"
	"github.com/rxed/rxed/internal/link/udp"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/survey"
)

// A Choice is a kind of link, or none for XDP where it can be had and UDP elsewhere. A pointer to one is a
// command-line flag.
type Choice link.Kind

func (c Choice) String() string { return cmp.Or(string(c), "auto") }

// Set implements pflag.Value.
func (c *Choice) Set(name string) error {
	switch kind := link.Kind(strings.ToLower(strings.TrimSpace(name))); kind {
	case "auto":
		*c = ""
	case link.XDP, link.UDP:
		*c = Choice(kind)
	default:
		return fmt.Errorf("unknown link %q; use auto, xdp or udp", name)
	}
	return nil
}

// Type implements pflag.Value.
func (*Choice) Type() string { return "link" }

// Config says how to open a link.
type Config struct {
	Link      Choice
	Interface string
	Addresses []netip.Addr // Those of the interface that the link serves. Empty serves all.
	Workers   int
	Allow     []netip.Prefix // The networks that packets may come from. Empty allows all.
	XDPMode   ethernet.XDPMode
	ZeroCopy  bool
	BusyPoll  bool
	Program   *bpf.Program // See [ethernet.Config].
	Log       *zap.Logger
}

// Fallback is the warning for a link that is UDP although no kind was chosen.
const Fallback = "using the UDP link, since XDP cannot be had; choose it (--link udp) to be rid of this warning"

// A Link is the link of an interface.
type Link interface {
	link.Link
	// SetAllow replaces the networks that packets may come from. Empty allows all.
	SetAllow([]netip.Prefix) error
}

// Open opens a link in the calling thread's network namespace.
func Open(c Config) (Link, error) {
	l, err := open(c)
	if err == nil {
		warnOfObstacles(c)
	}
	return l, err
}

func open(c Config) (Link, error) {
	var noXDP error
	if kind := link.Kind(c.Link); kind != link.UDP {
		l, err := ethernet.Open(ethernet.Config{
			Interface: c.Interface, Addresses: c.Addresses, Workers: c.Workers, Mode: c.XDPMode, ZeroCopy: c.ZeroCopy, BusyPoll: c.BusyPoll,
			Allow: c.Allow, Log: c.Log, Cautious: kind != link.XDP, Program: c.Program,
		})
		if err == nil {
			return l, nil
		}
		// Where the port is taken, a socket may still get it and yet receive nothing.
		if kind == link.XDP || errors.Is(err, unix.EADDRINUSE) {
			return nil, err
		}
		noXDP = err
	}
	l, err := udp.Open(udp.Config{Interface: c.Interface, Addresses: c.Addresses, Workers: c.Workers, Allow: c.Allow, Log: c.Log})
	if err != nil {
		return nil, err
	}
	if noXDP != nil {
		c.Log.Warn(Fallback, zap.Error(noXDP))
	}
	return l, nil
}

// warnOfObstacles logs those that no kind of link gets round. What cannot be surveyed shows none.
func warnOfObstacles(c Config) {
	host, err := netif.Open(0)
	if err != nil {
		return
	}
	defer host.Close()
	iface, err := host.InterfaceByName(c.Interface)
	if err != nil {
		return
	}
	s, _ := survey.Take(host, iface)
	for _, o := range []*survey.Obstacle{s.Enslaved(), s.HardwareRoCE()} {
		if o != nil {
			c.Log.Warn(o.String(), zap.String("interface", c.Interface))
		}
	}
}
