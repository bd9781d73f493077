package main

import (
	"cmp"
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

// forTCP makes a network whose hosts do not pace, as BBR would: that slows TCP a great deal on veth.
func forTCP(r *rig, connect network) (client, server *host, err error) {
	if client, server, err = connect(r); err != nil {
		return nil, nil, err
	}
	const setting = "net.ipv4.tcp_congestion_control" // A namespace may always choose Reno.
	return client, server, cmp.Or(client.Sysctl(setting, "reno"), server.Sysctl(setting, "reno"))
}

// ucx runs a test of ucx_perftest over TCP, with the fastest settings that are known for it.
func ucx(test string, size int) probe { return ucxOn(plainPair, test, size) }

func ucxOn(connect network, test string, size int) probe {
	// By default UCX cuts a message into writes of 8 KiB, and sends a large one only after a handshake.
	env := fmt.Sprintf("UCX_TCP_TX_SEG_SIZE=%d UCX_TCP_RX_SEG_SIZE=%[1]d UCX_RNDV_THRESH=inf UCX_ZCOPY_THRESH=4K", max(128<<10, 2*size))
	if test == "tag_bw" && size < bulk || test == "ucp_put_bw" && size < 1<<10 {
		return ucxWith(connect, env+" UCX_TCP_NODELAY=n", test, size, "-O 1024") // Many messages then share a segment.
	}
	return ucxWith(connect, env, test, size, "")
}

func ucxWith(connect network, env, test string, size int, window string) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		client, server, err := forTCP(r, connect)
		if err != nil {
			return nil, err
		}
		command := words("UCX_TLS=tcp UCX_NET_DEVICES=%s %s ucx_perftest -p %d", netlab.Iface, env, port)
		flags := words("%v -t %s -s %d -n %d -w %d %s -f -v", server.IPv4, test, size, messages, messages/10, window)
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
	if size >= bulk {
		return iperfWith(connect, size, "--zerocopy")
	}
	return iperfWith(connect, size)
}

func iperfWith(connect network, size int, flags ...string) probe {
	return counted(pilotFor(size), func(r *rig, messages int) (reading, error) {
		client, server, err := forTCP(r, connect)
		if err != nil {
			return nil, err
		}
		command := words("iperf3 -c %v -p %d -l %d -n %d --json", server.IPv4, port, size, messages*size)
		return r.exchange(client, server, append(command, flags...), words("iperf3 -s -1 -p %d", port), func(out string) (reading, error) {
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
