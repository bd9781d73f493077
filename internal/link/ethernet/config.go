package ethernet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/bpf"
)

// Config says how to open a [Link].
type Config struct {
	Interface string
	Addresses []netip.Addr // Those of the interface that the link serves. Empty serves all.
	Workers   int          // 0 means 1.
	Mode      XDPMode
	ZeroCopy  bool           // Needs native XDP and the driver's support; without them, Open fails.
	BusyPoll  bool           // Ports with nothing to receive run the driver themselves.
	Allow     []netip.Prefix // The networks that packets may come from. Empty allows all.
	Log       *zap.Logger    // May be nil.
	// Cautious makes Open fail where the link might not work, and not only where it cannot.
	Cautious bool
	// Program is loaded for as many workers, and lent to the link until it closes. If it is nil, the link loads its own.
	Program *bpf.Program
}

func (c Config) check() error {
	switch {
	case c.Workers < 1 || c.Workers > bpf.MaxWorkers:
		return fmt.Errorf("%w: %d workers; use 1 to %d", unix.EINVAL, c.Workers, bpf.MaxWorkers)
	case c.Mode > XDPGeneric:
		return fmt.Errorf("%w: unknown XDP mode; use auto, native or generic", unix.EINVAL)
	case c.ZeroCopy && c.Mode == XDPGeneric:
		return fmt.Errorf("%w: generic XDP always copies; use native XDP or copy mode", unix.EINVAL)
	}
	return nil
}

// An XDPMode says where the XDP program runs. A pointer to one is a command-line flag.
type XDPMode uint8

// The XDP modes.
const (
	XDPAuto    XDPMode = iota // Native if the driver agrees, and generic otherwise.
	XDPNative                 // In the driver.
	XDPGeneric                // In the network stack: slower, but works with any driver.
)

var modeNames = []string{XDPAuto: "auto", XDPNative: "native", XDPGeneric: "generic"}

func (m XDPMode) String() string {
	if int(m) >= len(modeNames) {
		return fmt.Sprintf("XDPMode(%d)", uint8(m))
	}
	return modeNames[m]
}

// Set implements pflag.Value.
func (m *XDPMode) Set(name string) error {
	i := slices.Index(modeNames, strings.ToLower(name))
	if i < 0 {
		return fmt.Errorf("unknown XDP mode %q; use auto, native or generic", name)
	}
	*m = XDPMode(i)
	return nil
}

// Type implements pflag.Value.
func (*XDPMode) Type() string { return "mode" }
