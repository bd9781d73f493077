package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rxed/rxed/cmd/rxe/internal/inspect"
	"github.com/rxed/rxed/cmd/rxe/internal/lab"
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
)

// A faultTarget is a daemon that rxe fault acts on.
type faultTarget struct {
	socket string
	label  string       // Set if it is one of several hosts.
	peers  []netip.Addr // Whose frames are meant. None means all.
}

func (t faultTarget) set(device *inspect.Device, f abi.Faults) error {
	if len(t.peers) == 0 {
		return device.SetFaults(f)
	}
	for _, peer := range t.peers {
		if err := device.SetPeerFaults(peer, f); err != nil {
			return err
		}
	}
	return nil
}

func faultTargets(f *pflag.FlagSet, socket string) (targets []faultTarget, err error) {
	if f.Changed("between") {
		if socket != "" || f.Changed("from") {
			return nil, errors.New("--between names both ends; leave out --host, --socket and --from")
		}
		return targetsBetween(f.Lookup("between").Value.String())
	}
	var peers []netip.Addr
	if from := f.Lookup("from"); from.Changed {
		peer, err := netip.ParseAddr(from.Value.String())
		if err != nil {
			return nil, fmt.Errorf("--from is %q, which is no IP address; write one such as 192.0.2.2", from.Value)
		}
		peers = append(peers, peer)
	}
	l, err := lab.Current()
	wholeLab := err == nil && socket == "" && !f.Changed("fail-qp") &&
		slices.ContainsFunc(l.Hosts, func(h lab.Host) bool { return h.Socket == dial.Socket("") })
	if !wholeLab {
		return []faultTarget{{socket: socket, peers: peers}}, nil
	}
	for _, h := range l.Hosts {
		targets = append(targets, hostTarget(h, peers))
	}
	return targets, nil
}

func hostTarget(h lab.Host, peers []netip.Addr) faultTarget {
	return faultTarget{h.Socket, fmt.Sprint("host ", h.Number), peers}
}

// targetsBetween returns each host of two groups, with the hosts of the other group as its peers.
func targetsBetween(groups string) (targets []faultTarget, err error) {
	l, err := lab.Current()
	if err != nil {
		return nil, err
	}
	left, right, found := strings.Cut(groups, ":")
	if !found {
		return nil, fmt.Errorf("--between is %q; write two groups of hosts, such as 0:1 or 0-3:4,5", groups)
	}
	near, err := l.Select(left)
	if err != nil {
		return nil, err
	}
	far, err := l.Select(right)
	if err != nil {
		return nil, err
	}
	peers := make([][]netip.Addr, len(l.Hosts))
	for _, a := range near {
		for _, b := range far {
			if a.Number != b.Number {
				peers[a.Number], peers[b.Number] = append(peers[a.Number], b.Address), append(peers[b.Number], a.Address)
			}
		}
	}
	for _, h := range l.Hosts {
		if len(peers[h.Number]) > 0 {
			targets = append(targets, hostTarget(h, peers[h.Number]))
		}
	}
	if len(targets) == 0 {
		return nil, fmt.Errorf("--between %s has one host at both ends; name two", groups)
	}
	return targets, nil
}
