package main

import (
	"fmt"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
)

// The peers of the sections on the UDP link.
const (
	viaUDP        = "rxed on UDP"
	embeddedUDP   = "rxed embedded on UDP"
	viaXDP        = "rxed on XDP"
	bareTrains    = "bare trains"
	bareSocket    = "bare UDP socket"
	tcpWithSplice = "TCP, zero-copy"
)

const mebibyte = 1 << 20

var (
	ethernet = netlab.Wire{MTU: 1500}
	cutUp    = netlab.Wire{MTU: 1500, CutUp: true}
)

// over runs a probe on another wire than the usual one, with the UDP link for any device.
func over(w netlab.Wire, p probe) probe {
	return func(r *rig) (reading, error) {
		r.wire, r.link = w, link.UDP
		return p(r)
	}
}

// overXDP is [over] with the XDP link.
func overXDP(w netlab.Wire, p probe) probe {
	return func(r *rig) (reading, error) {
		r.wire = w
		return p(r)
	}
}

// trains measures bare UDP sockets, with packets of one size.
func trains(w netlab.Wire, size int, flags ...string) probe {
	return wirelimit(size, append(words("-udp -mtu %d -cut=%v", w.MTU, w.CutUp), flags...)...)
}

// trainSection is the UDP link beside TCP at an MTU of 1500.
func trainSection() section {
	s := section{name: "udp", precise: true}
	on := func(p probe) probe { return over(ethernet, p) }
	put := s.add("write-bw, 64 KiB", ucxPut, gbps, on(ucx("ucp_put_bw", bulk)))
	for _, test := range []string{"write-bw", "read-bw", "send-bw"} {
		k := s.add(test+", 64 KiB", viaUDP, gbps, on(throughDaemons(sized(test, bulk))))
		s.aim(s.feature(ratio(k, put, gbps)), above, 1)
	}
	s.feature(ratio(s.add("write-bw, 64 KiB", viaXDP, gbps, overXDP(ethernet, throughDaemons(sized("write-bw", bulk)))), put, gbps))
	s.addLongWrites(ethernet, "")

	const smallWrites = "write-bw, 64 B"
	write := s.add(smallWrites, viaUDP, mpps, on(throughDaemons(sized("write-bw", small)+deep)))
	s.aim(s.feature(ratio(write, s.add(smallWrites, ucxPut, mpps, on(ucx("ucp_put_bw", small))), mpps)), atLeast, 5)
	s.add(smallWrites, bareTrains, mpps, trains(ethernet, small))

	const sends = "send-lat, 64 B"
	send := s.add(sends, embeddedUDP, latency, on(embedded(sized("send-lat", small))))
	s.aim(ratio(send, s.add(sends, bareSocket, latency, trains(ethernet, small, "-latency")), latency), atMost, 1.4)
	tag := s.add(sends, ucxTag, latency, on(ucx("tag_lat", small)))
	s.feature(ratio(send, tag, latency))
	s.feature(ratio(s.add(sends, viaUDP, latency, on(throughDaemons(sized("send-lat", small)))), tag, latency))
	return s
}

// otherWireSection is the UDP link with jumbo frames, and without segmentation offload.
func otherWireSection() section {
	s := section{name: "udp-wires"}
	s.addLongWrites(cutUp, ", cut up")
	s.addLongWrites(jumbo, ", MTU 4200")
	s.addLongWrites(netlab.Wire{MTU: jumbo.MTU, CutUp: true}, ", MTU 4200, cut up")
	return s
}

func (s *section) addLongWrites(w netlab.Wire, how string) {
	work := "write-bw, 1 MiB" + how
	limit := s.add(work, bareTrains, gbps, trains(w, int(link.PathMTU(w.MTU))))
	write := s.add(work, viaUDP, gbps, over(w, throughDaemons(sized("write-bw", mebibyte))))
	tcp := ratio(write, s.add(work, plainTCP, gbps, over(w, iperfWith(plainPair, mebibyte))), gbps)
	switch w {
	case ethernet:
		s.aim(ratio(write, limit, gbps), atLeast, 0.65)
		s.aim(s.feature(tcp), atLeast, 0.9)
		s.feature(ratio(write, s.add(work, tcpWithSplice, gbps, over(w, iperf(plainPair, mebibyte))), gbps))
	case cutUp:
		s.aim(s.feature(tcp), atLeast, 0.8)
	}
}

// adverseTrainSection gives the UDP link the trials that the XDP link has for loss, incast and many QPs.
// Trains are cut up where packets are to be lost or queued singly.
func adverseTrainSection() section {
	s := section{name: "udp-adverse", slow: true}
	for _, test := range []string{"write-bw", "read-bw"} {
		add := func(percent float64) key {
			return s.add(fmt.Sprintf("%s, 64 KiB, %g%% loss", test, percent), viaUDP, gbps, over(cutUp, lossy(percent, sized(test, bulk))))
		}
		whole := add(0)
		s.aim(ratio(add(1), whole, gbps), atLeast, 0.8)
		s.aim(ratio(add(5), whole, gbps), atLeast, 0.5)
	}
	k := s.add("4 hosts into 0.5 Gb/s", viaUDP, gbps, over(cutUp, func(r *rig) (reading, error) {
		r.length *= incastStretch
		return incast(r)
	}))
	s.aim(alone(k, gbps), atLeast, 0.9*bottleneckGbps)
	s.aim(alone(k, fairness), atLeast, 0.9)
	add := func(qps int) key {
		return s.add("write-bw, 64 B, "+qpName(qps), viaUDP, mpps, over(ethernet, throughDaemons(onManyQPs(qps))))
	}
	one := add(1)
	s.aim(ratio(add(crowd), one, mpps), atLeast, 0.5)
	return s
}
