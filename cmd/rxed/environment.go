package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/link/auto"
	"github.com/rxed/rxed/internal/link/ethernet"
)

const variablePrefix = "RXED_"

var (
	// xdpFlags are those that only the XDP link has.
	xdpFlags = []string{"xdp-mode", "zero-copy", "busy-poll"}
	// otherVariables start the names of those that clients, the build and the tests read.
	otherVariables = []string{
		"RXED_VERBOSE", "RXED_CLIENT_COPY", "RXED_DUMPABLE", "RXED_ROOT", "RXED_TALLY", "RXED_HOST", "RXED_LAB",
		"RXED_CACHE", "RXED_TEST_", "RXED_SOAK_",
	}
)

func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// overruled returns the flags that would contradict the command line, and so are not taken from variables.
func overruled(flags *pflag.FlagSet, c *daemon.Config) []string {
	names := []string{"help", "version"}
	if c.Loopback {
		names = slices.Concat(names, xdpFlags, []string{"iface", "link", "address", "allow"})
	}
	if flags.Changed("iface") {
		names = append(names, "loopback")
	}
	if link.Kind(c.Link) == link.UDP {
		names = append(names, xdpFlags...)
	}
	if insistsOnXDP(c) {
		names = append(names, "link")
	}
	if c.XDPMode == ethernet.XDPGeneric {
		names = append(names, "zero-copy")
	}
	if c.ZeroCopy {
		names = append(names, "xdp-mode")
	}
	return names
}

// readEnvironment sets each flag that the command line has left open from its variable, unless
// that is empty.
func readEnvironment(flags *pflag.FlagSet, c *daemon.Config) (err error) {
	skipped := overruled(flags, c)
	flags.VisitAll(func(f *pflag.Flag) {
		value := strings.TrimSpace(os.Getenv(variableOf(f.Name)))
		if err != nil || value == "" || f.Changed || slices.Contains(skipped, f.Name) {
			return
		}
		f.Changed, err = true, f.Value.Set(value)
		if err != nil {
			err = fmt.Errorf("invalid value %q in %s: %w", value, variableOf(f.Name), err)
		}
	})
	return err
}

func insistsOnXDP(c *daemon.Config) bool {
	return c.XDPMode != ethernet.XDPAuto || c.ZeroCopy || c.BusyPoll
}

// settleLink makes the flags that only XDP has insist on that link.
func settleLink(c *daemon.Config) error {
	if !insistsOnXDP(c) {
		return nil
	}
	if link.Kind(c.Link) == link.UDP {
		return errors.New("--xdp-mode, --zero-copy and --busy-poll are for the XDP link; leave them out, or leave out --link udp")
	}
	c.Link = auto.Choice(link.XDP)
	return nil
}

func environment() map[string]string {
	variables := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		variables[name] = value
	}
	return variables
}

// warnOfUnknown names the variables that look as if they were meant for rxed, and that nothing reads.
func warnOfUnknown(log *zap.Logger, flags *pflag.FlagSet, variables map[string]string) {
	unknown := maps.Clone(variables)
	flags.VisitAll(func(f *pflag.Flag) { delete(unknown, variableOf(f.Name)) })
	for _, name := range slices.Sorted(maps.Keys(unknown)) {
		ofOthers := slices.ContainsFunc(otherVariables, func(start string) bool { return strings.HasPrefix(name, start) })
		if strings.HasPrefix(strings.ToUpper(name), variablePrefix) && !ofOthers {
			log.Warn("ignoring a variable that matches no flag; check its spelling against rxed --help", zap.String("variable", name))
		}
	}
}
