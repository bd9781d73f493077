// Wirelimit measures what bare AF_XDP can carry over a veth pair on this machine: no protocol,
// no checksum and no copy in user space. It is the ceiling for any transport built on AF_XDP.
// It has a socket of its own, so that a slowdown in package xdp cannot lower that ceiling.
//
// With -udp it measures the ceiling of the UDP link likewise.
//
// It needs root, makes its own network namespace and runs its two ends on CPUs 0 and 1:
//
//	make bin/wirelimit && sudo bin/wirelimit -payload 4096
//
// It prints one JSON object. Frames carry the 58 bytes that RoCEv2 over IPv4 adds to a payload.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/rxed/rxed/internal/netlab"
)

const (
	overhead   = 14 + 20 + 8 + 12 + 4 // Ethernet, IPv4, UDP, BTH, ICRC
	maxPayload = 4096
	mtu        = 4200
)

func main() {
	payload := flag.Int("payload", 64, "payload bytes per frame, up to 4096")
	latency := flag.Bool("latency", false, "measure half a round trip instead of the rate")
	threaded := flag.Bool("threaded", false, "measure the rate with threaded NAPI on the receiver's CPU")
	duration := flag.Duration("duration", 2*time.Second, "how long to measure")
	udp := flag.Bool("udp", false, "measure UDP sockets that send trains, with one copy at each end")
	var wire netlab.Wire
	flag.IntVar(&wire.MTU, "mtu", mtu, "of the link, with -udp")
	flag.BoolVar(&wire.CutUp, "cut", false, "turn off segmentation offload, with -udp")
	flag.Parse()
	runtime.GOMAXPROCS(4) // Two spinning threads must not starve the runtime.

	measure := stream
	if *latency {
		measure = pingPong
	}
	var r result
	var err error
	switch {
	case *payload < 0 || *payload > maxPayload:
		err = fmt.Errorf("-payload must be between 0 and %d", maxPayload)
	case *duration <= 0:
		err = errors.New("-duration must be above zero")
	case *udp:
		r, err = runUDP(measure, *payload, wire, *duration)
	default:
		r, err = run(measure, *payload, *threaded, *duration)
	}
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(r)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "wirelimit:", err)
		os.Exit(1)
	}
}

func run(measure measurement, payload int, threaded bool, d time.Duration) (result, error) {
	var lab netlab.Lab
	defer lab.Close()
	h, err := wiredHost(&lab)
	if err != nil {
		return result{}, err
	}
	var ends [2]socket
	for i, name := range []string{"a", "b"} {
		defer ends[i].close()
		if err := h.Do(func() error { return ends[i].open(name) }); err != nil {
			return result{}, err
		}
	}
	// Attaching XDP to a veth may drop its carrier for a moment.
	if err := errors.Join(h.WaitUp("a"), h.WaitUp("b")); err != nil {
		return result{}, err
	}
	p := pair{&ends[0], &ends[1], batch, window, threaded}
	if threaded {
		p.window = wideWindow
		if err := h.ThreadNAPI("b", farCPU); err != nil {
			return result{}, err
		}
	}
	return measure(p, payload, d)
}

// wiredHost returns a host that holds both ends, a and b, of a silent veth pair.
func wiredHost(lab *netlab.Lab) (*netlab.Host, error) {
	h, err := lab.Host()
	if err != nil {
		return nil, err
	}
	// Neighbour discovery frames would be counted as ours.
	if err := h.Sysctl("net.ipv6.conf.default.disable_ipv6", "1"); err != nil {
		return nil, err
	}
	return h, netlab.Veth(h, netlab.Port{Name: "a"}, h, netlab.Port{Name: "b"}, netlab.Wire{MTU: mtu})
}
