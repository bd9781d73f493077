package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"go.uber.org/zap"
)

// A reloader reads the allowed networks anew from a file of variables.
type reloader struct {
	file  string
	fixed bool // The command line gave them, and it wins.
	flags *pflag.FlagSet
	log   *zap.Logger
}

// readAtStart fills a list that neither the flag nor the environment has given. A file that cannot be read
// is no error, since the service manager has read it as root.
func (r *reloader) readAtStart(list *networkList) error {
	if r.file == "" {
		return nil
	}
	variables, err := readVariables(r.file)
	if err != nil {
		r.log.Warn("cannot read the settings", zap.Error(err))
		return nil
	}
	return r.parse(list, variables[variableOf("allow")])
}

func (r *reloader) parse(list *networkList, value string) error {
	if value == "" {
		return nil
	}
	if err := list.Set(value); err != nil {
		return fmt.Errorf("invalid value %q for %s in %s: %w", value, variableOf("allow"), r.file, err)
	}
	return nil
}

func (r *reloader) allowed() ([]netip.Prefix, error) {
	variable := variableOf("allow")
	switch {
	case r.file == "":
		return nil, errors.New("there is no file to read; start rxed with --settings FILE")
	case r.fixed:
		return nil, fmt.Errorf("--allow wins over the file; start rxed with %s instead", variable)
	}
	variables, err := readVariables(r.file)
	if err != nil {
		return nil, err
	}
	warnOfUnknown(r.log, r.flags, variables)
	r.flags.VisitAll(func(f *pflag.Flag) {
		name := variableOf(f.Name)
		if value, set := variables[name]; set && name != variable && value != strings.TrimSpace(os.Getenv(name)) {
			r.log.Warn("a changed variable takes effect only at a restart", zap.String("variable", name))
		}
	})

	// A line that is missing or misspelt must not let everybody in.
	value, set := variables[variable]
	if !set {
		return nil, fmt.Errorf("%s does not set %s; to allow all sources, write %[2]s= there", r.file, variable)
	}
	var list networkList
	if err := r.parse(&list, value); err != nil {
		return nil, err
	}
	return list.networks(r.log), nil
}
