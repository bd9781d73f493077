// Package lab makes several RDMA hosts of one machine, with no privilege. Each is an rxed on the UDP
// link, with an address of its own in 127.0.0.0/8. Commands find the lab through their environment.
package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/rxed/rxed/cmd/rxe/internal/background"
	"github.com/rxed/rxed/internal/dial"
)

// MaxHosts is the size of the largest lab.
const MaxHosts = 64

const hostsVariable = "RXED_HOSTS"

// A Lab is a folder of sockets, and the hosts that listen there.
type Lab struct {
	Dir   string
	Hosts []Host
}

// A Host is one of a lab's.
type Host struct {
	background.Daemon
	Number  int
	Address netip.Addr
}

// Current returns the lab that this process was started in.
func Current() (*Lab, error) {
	l := &Lab{Dir: os.Getenv(dial.LabVariable)}
	if l.Dir == "" {
		return nil, errors.New("this command is not in a lab, so there are no hosts; start it under rxe lab N")
	}
	if err := dial.CheckPrivate(l.Dir); err != nil {
		return nil, fmt.Errorf("the lab at %s has ended, or is not yours; start one with rxe lab N", l.Dir)
	}
	for word := range strings.FieldsSeq(os.Getenv(hostsVariable)) {
		address, err := netip.ParseAddr(word)
		if err != nil {
			return nil, fmt.Errorf("%s holds %q, which is no address; leave it as rxe lab has set it", hostsVariable, word)
		}
		l.add(address)
	}
	if len(l.Hosts) == 0 {
		return nil, fmt.Errorf("%s is empty; leave it as rxe lab has set it", hostsVariable)
	}
	return l, nil
}

func (l *Lab) add(address netip.Addr) {
	// Settings that are meant for another rxed, such as an interface or a port for metrics, must not reach the hosts.
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return strings.HasPrefix(name, "RXED_") && name != "RXED_LOG_LEVEL" && name != "RXED_WORKERS"
	})
	socket := filepath.Join(l.Dir, fmt.Sprint(len(l.Hosts), ".sock"))
	l.Hosts = append(l.Hosts, Host{background.Daemon{Socket: socket, Env: env}, len(l.Hosts), address})
}

// Environment returns this process's, with what puts a command in the lab, on its first host.
func (l *Lab) Environment() []string {
	var addresses []string
	for _, h := range l.Hosts {
		addresses = append(addresses, h.Address.String())
	}
	return append(os.Environ(), dial.LabVariable+"="+l.Dir, hostsVariable+"="+strings.Join(addresses, " "), "RXED_SOCKET="+l.Hosts[0].Socket)
}

// Start starts the host's daemon unless it runs.
func (h Host) Start() (started bool, err error) {
	return h.Up([]string{"--iface", "lo", "--link", "udp", "--address", h.Address.String()})
}

// rankVariables are where Open MPI, MPICH and Slurm put a process's rank.
var rankVariables = []string{"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"}

// Host returns a host by its number or address. "rank" deals the processes of an MPI job to the hosts in turn.
func (l *Lab) Host(name string) (Host, error) {
	if name == "rank" {
		for _, variable := range rankVariables {
			if rank, err := strconv.Atoi(os.Getenv(variable)); err == nil && rank >= 0 {
				return l.Hosts[rank%len(l.Hosts)], nil
			}
		}
		return Host{}, errors.New("this process has no rank; put mpirun before rxe, or give the host's number")
	}
	for _, h := range l.Hosts {
		if name == strconv.Itoa(h.Number) || name == h.Address.String() {
			return h, nil
		}
	}
	return Host{}, fmt.Errorf("the lab has no host %q; use 0 to %d", name, len(l.Hosts)-1)
}

// Select returns the hosts of a list such as 0,4-7.
func (l *Lab) Select(list string) (hosts []Host, err error) {
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err := l.Host(from)
		if err != nil {
			return nil, err
		}
		last, err := l.Host(to)
		if err != nil {
			return nil, err
		}
		if first.Number > last.Number {
			return nil, fmt.Errorf("the range %s runs backwards; write %s-%s", item, to, from)
		}
		hosts = append(hosts, l.Hosts[first.Number:last.Number+1]...)
	}
	return hosts, nil
}
