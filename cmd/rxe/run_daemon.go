package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rxed/rxed/cmd/rxe/internal/background"
	"github.com/rxed/rxed/cmd/rxe/internal/launch"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/report"
)

// runOnDaemon settles which daemon a command gets, and keeps the user's own from ending under it.
func runOnDaemon(c launch.Config, interfaces []string, run func(launch.Config) (int, error)) (status int, err error) {
	socket, hold, err := chooseDaemon(c.Socket, interfaces)
	if hold != nil {
		defer func() { err = errors.Join(err, hold.Release()) }()
	}
	if err != nil {
		return launch.StatusFailed, err
	}
	c.Socket = socket
	return run(c)
}

// chooseDaemon returns no socket if the command is to have a private daemon. It may return a hold with an error.
func chooseDaemon(named string, interfaces []string) (socket string, hold *background.Hold, err error) {
	own := background.Daemon{Socket: dial.OwnSocket()}
	if dial.CheckPrivate(filepath.Dir(own.Socket)) == nil {
		hold, _ = own.Hold() // It comes before the search, or the daemon could end in between. A full disk must not stop a command on another daemon.
	}
	socket = dial.Find(named)
	if len(interfaces) > 0 && !serves(socket, interfaces) {
		if named != "" {
			return "", hold, fmt.Errorf("no rxed at %s serves %s; leave out --iface, or leave out --socket and --host", named, strings.Join(interfaces, ","))
		}
		hold, err = borrow(hold, interfaces)
		return own.Socket, hold, err
	}
	if socket == own.Socket {
		return socket, hold, nil
	}
	if hold != nil {
		err = hold.Release()
	}
	if _, absent := dial.Listener(socket); named == "" && os.Getenv("RXED_SOCKET") == "" && errors.Is(absent, dial.ErrNoDaemon) {
		return "", nil, errors.Join(err, checkAlone())
	}
	return socket, nil, err
}

// borrow makes sure that the user's own daemon serves some interfaces. It takes a hold unless it is given one.
func borrow(hold *background.Hold, interfaces []string) (*background.Hold, error) {
	list := strings.Join(interfaces, ",")
	own, err := background.Own()
	if err == nil && hold == nil {
		hold, err = own.Hold()
	}
	if err == nil {
		err = hold.Borrow([]string{"--iface", list})
	}
	if err == nil && !serves(own.Socket, interfaces) {
		err = fmt.Errorf("your rxed is up, but not on %s; run rxe down, or rxe up with an --iface for each interface", list)
	}
	return hold, err
}

func serves(socket string, interfaces []string) bool {
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return false
	}
	defer conn.Close()
	devices, _ := report.Devices(conn) // One that cannot say serves nothing.
	for _, name := range interfaces {
		if !slices.ContainsFunc(devices, func(d report.Device) bool { return d.Interface == name && d.Link != "loopback" }) {
			return false
		}
	}
	return true
}

// checkAlone returns an error if this process is one of several ranks, whose private devices would never meet.
func checkAlone() error {
	for _, variable := range []string{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"} {
		if ranks, _ := strconv.Atoi(os.Getenv(variable)); ranks > 1 {
			return fmt.Errorf("no rxed is running, so each of the %d ranks would get a private device and reach no other; "+
				"run rxe up first, or write rxe run --iface NAME", ranks)
		}
	}
	return nil
}
