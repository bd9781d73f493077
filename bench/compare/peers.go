package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rxed/rxed/internal/netlab"
)

// wirelimit measures bare AF_XDP, with frames of one size.
func wirelimit(size int, flags ...string) probe {
	return func(r *rig) (reading, error) {
		command := slices.Concat([]string{r.program("wirelimit")}, words("-payload %d -duration %v", size, r.length), flags)
		return r.timed(unpinned, command, parseJSON)
	}
}

// tuneTCP gives hosts the congestion control that is fastest on a short link without loss.
func tuneTCP(hosts ...*host) error {
	for _, h := range hosts {
		if err := h.Sysctl("net.ipv4.tcp_congestion_control", "reno"); err != nil {
			return err
		}
	}
	return nil
}

// forTCP makes a network and tunes it.
func forTCP(r *rig, connect network) (client, server *host, err error) {
	if client, server, err = connect(r); err != nil {
		return nil, nil, err
	}
	return client, server, tuneTCP(client, server)
}

// ucxSettings returns the environment that confines UCX to TCP, and that is fastest for a test.
func ucxSettings(test string, size int) []string {
	// By default UCX cuts a message into writes of 8 KiB, and sends a large one only after a handshake.
	segment := max(128<<10, 2*size)
	settings := words("UCX_TLS=tcp UCX_NET_DEVICES=%s UCX_TCP_TX_SEG_SIZE=%d UCX_TCP_RX_SEG_SIZE=%[2]d UCX_RNDV_THRESH=inf UCX_ZCOPY_THRESH=4K",
		netlab.Iface, segment)
	if strings.HasSuffix(test, "_bw") && size < bulk {
		settings = append(settings, "UCX_TCP_NODELAY=n") // Messages then share segments.
	}
	return settings
}

// ucx runs a test of ucx_perftest over TCP.
func ucx(test string, size int) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		client, server, err := forTCP(r, plainPair)
		if err != nil {
			return nil, err
		}
		command := append(ucxSettings(test, size), words("ucx_perftest -p %d", port)...)
		flags := words("%v -t %s -s %d -n %d -w %d -f -v", server.IPv4, test, size, messages, messages/10)
		got, err := r.exchange(client, server, slices.Concat(command, flags), command, func(out string) (reading, error) {
			return parseUCX(out, size, strings.HasSuffix(test, "_lat"))
		})
		if err != nil {
			return nil, err
		}
		return got, client.expectSent(messages * size)
	})
}

// expectSent fails if the data has gone another way than over the link, such as through shared memory.
func (h *host) expectSent(bytes int) error {
	link, err := h.Netlink.LinkByName(netlab.Iface)
	if err != nil {
		return err
	}
	if sent := link.Attrs().Statistics.TxBytes; sent < uint64(bytes) {
		return fmt.Errorf("only %d of %d bytes crossed the link", sent, bytes)
	}
	return nil
}

// iperf measures a TCP stream that is written size bytes at a time.
func iperf(connect network, size int) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		client, server, err := forTCP(r, connect)
		if err != nil {
			return nil, err
		}
		command := words("iperf3 -c %v -p %d -l %d -n %d --json", server.IPv4, port, size, messages*size)
		if size >= bulk {
			command = append(command, "--zerocopy")
		}
		return r.exchange(client, server, command, words("iperf3 -s -1 -p %d", port), func(out string) (reading, error) {
			return parseIperf(out, size)
		})
	})
}

// sockperf measures half a round trip over TCP, with both ends polling. It runs for whole seconds.
func sockperf(size int) probe {
	return func(r *rig) (reading, error) {
		client, server, err := forTCP(r, plainPair)
		if err != nil {
			return nil, err
		}
		flags := fmt.Sprintf("--tcp --nonblocked -i %v -p %d -m %d", server.IPv4, port, size)
		command := words("sockperf ping-pong %s -t %.0f", flags, math.Ceil(r.length.Seconds()))
		return r.exchange(client, server, command, words("sockperf server %s", flags), parseSockperf)
	}
}

func perftestCommand(program string, size, messages int) []string {
	command := words("%s -F -p %d -s %d -n %d", program, port, size, messages)
	if strings.HasSuffix(program, "_bw") {
		command = append(command, "--report_gbits", "--noPeak") // Finding the peak takes quadratic time.
	}
	return command
}

// dropIn runs one of Debian's perftest programs through the daemons.
func dropIn(program string, size int) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		client, server, err := daemonPair(r)
		if err != nil {
			return nil, err
		}
		command := slices.Concat([]string{r.program("rxe"), "run", "--"}, perftestCommand(program, size, messages))
		return r.exchange(client, server, append(slices.Clip(command), server.IPv4.String()), command, parsePerftest)
	})
}
