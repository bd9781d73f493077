package main

import "regexp"

const (
	viaRDMANet = "rdmanet"
	unshared   = "rdmanet, a QP each"
	goTCP      = "Go's TCP"

	kps     metric = "k/s"
	perConn metric = "KiB per connection"
)

var streamFigure = regexp.MustCompile(`figure ` + number)

// streambench runs some work of that program on the UDP link, or on TCP.
func streambench(peer, flags string, m metric, scale float64) probe {
	connect, name := network(daemonPair), "rdma"
	switch peer {
	case goTCP:
		connect, name = plainPair, "tcp"
	case unshared:
		name = "unshared"
	}
	return over(ethernet, func(r *rig) (reading, error) {
		client, server, err := connect(r)
		if err != nil {
			return nil, err
		}
		command := func(address string) []string {
			return append([]string{r.program("streambench")}, words("-net %s -port %d -time %v -work %s %s", name, port, r.length, flags, address)...)
		}
		return r.exchange(client, server, command(server.IPv4.String()), command(""), func(output string) (reading, error) {
			figure, err := find(streamFigure, output)
			if err != nil {
				return nil, err
			}
			return reading{m: figure[0] * scale}, nil
		})
	})
}

// streamSection is package rdmanet beside Go's TCP.
func streamSection() section {
	s := section{name: "rdmanet"}
	beside := func(work, flags string, m metric, scale float64) quantity {
		add := func(peer string) key { return s.add(work, peer, m, streambench(peer, flags, m, scale)) }
		return ratio(add(viaRDMANet), add(goTCP), m)
	}
	const connects = "open, echo 64 B, close"
	s.aim(beside(connects, "connect", kps, 1e-3), atLeast, 0.25)
	s.add(connects, unshared, kps, streambench(unshared, "connect", kps, 1e-3))
	s.aim(s.feature(beside("one stream, 64 KiB writes", "stream", gbps, 1)), atLeast, 0.7)
	s.aim(s.feature(beside("gRPC unary calls, 500 connections", "grpc -conns 500", kps, 1e-3)), atLeast, 1)
	for _, peer := range []string{viaRDMANet, unshared} {
		s.aim(alone(s.add("100 idle connections", peer, perConn, streambench(peer, "idle -conns 100", perConn, 1)), perConn), below, 128)
		s.last().once = true
	}
	return s
}
