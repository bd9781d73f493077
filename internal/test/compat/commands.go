package compat

// A Command is what testdata/describe.go makes a program say about one of its commands.
type Command struct {
	Paths []string // Each way to name it, such as "rxe stats". Aliases give several.
	Flags []Flag   // Inherited and hidden ones too.
}

// A Flag holds the fields of a pflag.Flag that decide what a command line means.
type Flag struct {
	Name, Shorthand string
	Type, Default   string
	Bare            string // The value if none follows the flag. If empty, one must follow.
}

// AddCommands records commands and their flags.
func (s Surface) AddCommands(commands []Command) {
	for _, c := range commands {
		s.Add("command", c.Paths...)
		for _, path := range c.Paths {
			for _, f := range c.Flags {
				s.addFlag(path, f)
			}
		}
	}
}

func (s Surface) addFlag(command string, f Flag) {
	name := command + " --" + f.Name
	s["type of "+name] = f.Type
	s["default of "+name] = f.Default
	if f.Bare != "" {
		s["type of "+name] += ", " + f.Bare + " if bare"
	}
	if f.Shorthand != "" {
		s["shorthand "+command+" -"+f.Shorthand] = "--" + f.Name
	}
}
