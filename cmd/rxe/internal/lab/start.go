package lab

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/dial"
)

// Start returns a lab whose hosts all run. It lasts until end is called or this process dies.
func Start(hosts int) (l *Lab, end func() error, err error) {
	address, claim, err := claimSubnet()
	if err != nil {
		return nil, nil, err
	}
	defer claim.Close()
	l = &Lab{}
	if l.Dir, err = os.MkdirTemp(dial.TempDir(), "rxe-lab-"); err != nil {
		return nil, nil, fmt.Errorf("make the lab's folder: %w; point TMPDIR at a folder that you can write to", err)
	}
	if end, err = startSweeper(l.Dir, claim); err != nil {
		return nil, nil, errors.Join(err, os.Remove(l.Dir))
	}
	for range hosts {
		address = address.Next()
		l.add(address)
	}
	failures := make([]error, hosts)
	var starting sync.WaitGroup
	for i, h := range l.Hosts {
		h.Env = append(h.Env, dial.LabVariable+"="+l.Dir) // The sweeper must find it before it listens, too.
		starting.Go(func() { _, failures[i] = h.Start() })
	}
	starting.Wait()
	if err := cmp.Or(failures...); err != nil {
		return nil, nil, errors.Join(err, end())
	}
	return l, end, nil
}

// claimSubnet returns a /24 that no other lab has for as long as the claim is open. That is an abstract
// socket, since those are common to all users of a network namespace, as the addresses are.
func claimSubnet() (subnet netip.Addr, claim *os.File, err error) {
	const attempts = 100
	for range attempts {
		subnet = netip.AddrFrom4([4]byte{127, 100 + rand.N[byte](100), rand.N[byte](255), 0})
		var socket *net.UnixConn
		if socket, err = net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@rxe-lab-", subnet)}); err == nil {
			claim, err = socket.File()
			return subnet, claim, errors.Join(err, socket.Close())
		}
		if !errors.Is(err, unix.EADDRINUSE) {
			break
		}
	}
	return subnet, nil, fmt.Errorf("claim addresses for the lab: %w; end other labs, and allow abstract Unix sockets", err)
}
