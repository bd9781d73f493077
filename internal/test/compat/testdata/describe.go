// scripts/compat adds this file to each program under cmd/, because --help leaves out hidden flags
// and the types of most others. With COMPAT_DESCRIBE set, the program prints its commands as
// a JSON array of compat.Command. The program must have a function command that returns their root.
package main

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

type compatCommand struct {
	Paths []string
	Flags []compatFlag
}

type compatFlag struct{ Name, Shorthand, Type, Default, Bare string }

// The file is given a name that sorts last, so the program's own init functions have run.
func init() {
	if os.Getenv("COMPAT_DESCRIBE") == "" {
		return
	}
	root := command()
	root.InitDefaultCompletionCmd("completion")
	if err := json.NewEncoder(os.Stdout).Encode(compatDescribe(root, []string{""})); err != nil {
		panic(err)
	}
	os.Exit(0)
}

func compatDescribe(cmd *cobra.Command, prefixes []string) []compatCommand {
	var c compatCommand
	var below []string
	for _, prefix := range prefixes {
		for _, name := range append([]string{cmd.Name()}, cmd.Aliases...) {
			c.Paths, below = append(c.Paths, prefix+name), append(below, prefix+name+" ")
		}
	}
	cmd.InitDefaultHelpFlag() // This also brings in the flags of its parents.
	cmd.InitDefaultVersionFlag()
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		c.Flags = append(c.Flags, compatFlag{f.Name, f.Shorthand, f.Value.Type(), f.DefValue, f.NoOptDefVal})
	})
	all := []compatCommand{c}
	for _, child := range cmd.Commands() {
		all = append(all, compatDescribe(child, below)...)
	}
	return all
}
