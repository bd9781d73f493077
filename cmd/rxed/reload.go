package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"

	"github.com/joho/godotenv"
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

func (r *reloader) allowed() ([]netip.Prefix, error) {
	variable := variableOf("allow")
	switch {
	case r.file == "":
		return nil, errors.New("there is no file to read; start rxed with --settings FILE")
	case r.fixed:
		return nil, fmt.Errorf("--allow wins over the file; start rxed with %s instead", variable)
	}
	variables, err := godotenv.Read(r.file)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w; rxed's user must be able to read it, and each line must be NAME=VALUE or start with #", r.file, err)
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
	if strings.TrimSpace(value) == "" {
		return nil, nil
	}
	var list networkList
	if err := list.Set(value); err != nil {
		return nil, fmt.Errorf("invalid value %q in %s: %w", value, variable, err)
	}
	return list.networks(r.log), nil
}
