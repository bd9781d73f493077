// Package setting lets the flags of a command take values as people type them.
//
// Each value is rewritten in its plain form, which the flag then parses as before. One that could mean
// two things is refused.
package setting

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A plainForm rewrites a value that has no space around it.
type plainForm func(text string) (string, error)

// byType has the plain form for each of pflag's types. Others only lose the space around them.
var byType = map[string]plainForm{
	"bool": boolean, "duration": duration, "string": homePath, "stringSlice": names,
	"int": count, "int32": count, "int64": count, "uint": count, "uint16": count, "uint32": count, "uint64": count,
}

// A value is a flag's value behind its plain form.
type value struct {
	pflag.Value
	plain plainForm
}

func (v value) Set(text string) (err error) {
	text = strings.TrimSpace(text)
	if v.plain != nil {
		text, err = v.plain(text)
	}
	if err != nil {
		return err
	}
	return v.Value.Set(text)
}

// Sizes makes some integer flags take sizes such as 64K, which are binary.
func Sizes(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		f := flags.Lookup(name)
		f.Value = value{f.Value, size}
	}
}

// Seconds makes a flag of seconds take times such as 500ms too.
func Seconds(flags *pflag.FlagSet, name string) {
	f := flags.Lookup(name)
	f.Value = value{f.Value, seconds}
}

// AsTyped applies to all other flags of a command and of those below it. It returns the command.
func AsTyped(root *cobra.Command) *cobra.Command {
	eachFlag(root, func(f *pflag.Flag) {
		if _, done := f.Value.(value); !done {
			f.Value = value{f.Value, byType[f.Value.Type()]}
		}
	})
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		// pflag leaves out a default that is empty only if it knows the value's Go type.
		eachFlag(root, func(f *pflag.Flag) {
			if v, wrapped := f.Value.(value); wrapped {
				f.Value = v.Value
			}
		})
		help(cmd, args)
	})
	return root
}

func eachFlag(cmd *cobra.Command, visit func(*pflag.Flag)) {
	cmd.Flags().VisitAll(visit)
	cmd.PersistentFlags().VisitAll(visit)
	for _, below := range cmd.Commands() {
		eachFlag(below, visit)
	}
}
