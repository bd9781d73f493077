package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/rxed/rxed/cmd/rxe/internal/lab"
)

// addHostFlag gives all commands --host, which sets the socket.
func addHostFlag(root *cobra.Command, socket *string) {
	name := root.PersistentFlags().String("host", "", "use host `K` of the lab: its number, its address, or \"rank\" under mpirun")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("host") {
			return nil
		}
		if *socket != "" {
			return errors.New("--host and --socket both say which rxed; give one")
		}
		host, err := labHost(*name)
		*socket = host.Socket
		return err
	}
}

func labHost(name string) (lab.Host, error) {
	l, err := lab.Current()
	if err != nil {
		return lab.Host{}, err
	}
	return l.Host(name)
}
