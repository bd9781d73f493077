package main

import (
	"fmt"
	"strconv"
	"time"
)

// The peers, as the tables name them.
const (
	viaDaemon   = "rxed"
	viaEmbedded = "rxed embedded"
	viaDropIn   = "perftest on rxed"
	engineAlone = "rxed's engine alone"
	bareXDP     = "bare AF_XDP"
	ucxPut      = "UCX put"
	ucxUntuned  = "UCX put, untuned"
	ucxTag      = "UCX tag"
	plainTCP    = "TCP"
	softRoCE    = "Soft-RoCE"

	// With the receiver's kernel work on the receiver's core.
	rxedThreaded = "rxed, threaded NAPI"
	bareThreaded = "bare AF_XDP, threaded NAPI"
	ucxSteered   = "UCX put, RPS"
)

const (
	small    = 64
	bulk     = 64 << 10
	maxFrame = 4096       // Bytes of payload.
	crowd    = 10_000     // QPs.
	deep     = " -t 1024" // As many requests outstanding as UCX has for small messages.
)

// sections returns all that is measured. Its probes have state, so each run needs its own.
func sections() []section {
	return []section{
		programSection(), privateSection(), mpiSection(),
		trainSection(), otherWireSection(), adverseTrainSection(), streamSection(),
		bandwidthSection(), rateSection(), latencySection(), bandwidthBySize(), latencyBySize(), engineSection(),
		localSection(), lossSection(), qpSection(), idleSection(), incastSection(), sharingSection(),
		guestSection(),
	}
}

func sectionNames() (names []string) {
	for _, s := range sections() {
		names = append(names, s.name)
	}
	return names
}

// add appends a trial, and returns its key for the goals.
func (s *section) add(work, peer string, shown metric, p probe) key {
	s.trials = append(s.trials, trial{key: key{work, peer}, shown: shown, probe: p})
	return key{work, peer}
}

// plot is add for a point of the section's chart.
func (s *section) plot(x float64, work, peer string, p probe) key {
	k := s.add(work, peer, s.chart.y, p)
	s.last().x = x
	return k
}

func (s *section) last() *trial { return &s.trials[len(s.trials)-1] }

func sized(test string, size int) string { return fmt.Sprintf("%s -s %d", test, size) }

func sizeName(size int) string {
	switch {
	case size >= 1<<20:
		return fmt.Sprint(size>>20, " MiB")
	case size >= 1<<10:
		return fmt.Sprint(size>>10, " KiB")
	}
	return fmt.Sprint(size, " B")
}

func bandwidthSection() section {
	s := section{name: "bandwidth", precise: true}
	const writes, reads, sends = "write-bw, 64 KiB", "read-bw, 64 KiB", "send-bw, 64 KiB"
	// The terms of the closest ratios are measured next to each other.
	read := s.add(reads, viaDaemon, gbps, throughDaemons(sized("read-bw", bulk)))
	limit := s.add("4 KiB frames", bareXDP, gbps, wirelimit(maxFrame))
	write := s.add(writes, viaDaemon, gbps, throughDaemons(sized("write-bw", bulk)))
	send := s.add(sends, viaDaemon, gbps, throughDaemons(sized("send-bw", bulk)))
	for _, k := range []key{write, read, send} {
		s.aim(ratio(k, limit, gbps), atLeast, 0.8)
	}
	for _, test := range []string{"write-bw", "read-bw", "send-bw"} {
		s.add(test+", 64 KiB", viaEmbedded, gbps, embedded(sized(test, bulk)))
	}
	s.aim(ratio(write, s.add(writes, ucxPut, gbps, ucx("ucp_put_bw", bulk)), gbps), above, 1)
	s.add(writes, ucxUntuned, gbps, ucxWith(plainPair, "", "ucp_put_bw", bulk, ""))
	s.add(sends, ucxTag, gbps, ucx("tag_bw", bulk))
	s.add(sends, plainTCP, gbps, iperf(plainPair, bulk))
	s.aim(ratio(s.add(writes, viaDropIn, gbps, dropIn("ib_write_bw", bulk)), write, gbps), atLeast, 0.7)

	limit = s.add("4 KiB frames", bareThreaded, gbps, wirelimit(maxFrame, "-threaded"))
	write = s.add(writes, rxedThreaded, gbps, rxeperf(threadedPair, sized("write-bw", bulk)))
	s.aim(ratio(write, limit, gbps), atLeast, 0.8)
	s.aim(ratio(write, s.add(writes, ucxSteered, gbps, ucxOn(steeredPair, "ucp_put_bw", bulk)), gbps), above, 1)
	return s
}

func rateSection() section {
	s := section{name: "rate", precise: true}
	const writes, sends = "write-bw, 64 B", "send-bw, 64 B"
	inMemory := s.add(writes, engineAlone, mpps, engine(small))
	limit := s.add("64 B frames", bareXDP, mpps, wirelimit(small))
	deepWrites := sized("write-bw", small) + deep
	write := s.add(writes, viaDaemon, mpps, throughDaemons(deepWrites))
	s.add(writes, viaDaemon+", 128 outstanding", mpps, throughDaemons(sized("write-bw", small)))
	s.add(writes, viaEmbedded, mpps, embedded(deepWrites))
	s.aim(ratio(write, limit, mpps), atLeast, 0.85)
	s.aim(ratio(write, s.add(writes, ucxPut, mpps, ucx("ucp_put_bw", small)), mpps), atLeast, 2.5)
	s.add(writes, ucxUntuned, mpps, ucxWith(plainPair, "", "ucp_put_bw", small, ""))
	s.aim(alone(write, perACK), atLeast, 8)
	s.aim(ratio(inMemory, limit, mpps), atLeast, 10)

	limit = s.add("64 B frames", bareThreaded, mpps, wirelimit(small, "-threaded"))
	threaded := s.add(writes, rxedThreaded, mpps, rxeperf(threadedPair, deepWrites))
	s.aim(ratio(threaded, limit, mpps), atLeast, 0.85)
	s.aim(ratio(threaded, s.add(writes, ucxSteered, mpps, ucxOn(steeredPair, "ucp_put_bw", small)), mpps), atLeast, 2.5)

	s.add(sends, viaDaemon, mpps, throughDaemons(sized("send-bw", small)))
	s.add(sends, ucxTag, mpps, ucx("tag_bw", small))
	s.add(sends, plainTCP, mpps, iperf(plainPair, small))
	return s
}

func engineSection() section {
	s := section{name: "engine", precise: true}
	s.add("WRITE, 64 B", engineAlone, mpps, engine(small))
	s.add("WRITE, 64 KiB", engineAlone, gbps, engine(bulk))
	return s
}

func latencySection() section {
	s := section{name: "latency", precise: true}
	const sends, writes, reads = "send-lat, 64 B", "write-lat, 64 B", "read-lat, 64 B"
	limit := s.add("64 B frames", bareXDP, latency, wirelimit(small, "-latency"))
	s.aim(ratio(s.add(sends, viaDaemon, latency, throughDaemons(sized("send-lat", small))), limit, latency), atMost, 5)
	send := s.add(sends, viaEmbedded, latency, embedded(sized("send-lat", small)))
	s.aim(ratio(send, limit, latency), atMost, 1.5)
	s.aim(ratio(send, s.add(sends, ucxTag, latency, ucx("tag_lat", small)), latency), below, 1)
	s.add(sends, plainTCP, latency, sockperf(small))

	write := s.add(writes, viaDaemon, latency, throughDaemons(sized("write-lat", small)))
	s.add(writes, viaEmbedded, latency, embedded(sized("write-lat", small)))
	put := s.add(writes, ucxPut, latency, ucx("ucp_put_lat", small))
	s.aim(ratio(write, limit, latency), atMost, 3.5)
	s.aim(ratio(write, put, latency), atMost, 0.7)
	s.aim(ratio(s.add(writes, viaDropIn, latency, dropIn("ib_write_lat", small)), put, latency), atMost, 1.5)
	s.add(reads, viaDaemon, latency, throughDaemons(sized("read-lat", small)))
	return s
}

func bandwidthBySize() section {
	s := section{name: "bandwidth-by-size", slow: true, chart: &chart{title: "Bandwidth by size", x: "Message", y: gbps, logX: true}}
	for _, size := range []int{small, 1 << 10, maxFrame, bulk, 1 << 20} {
		x, work := float64(size), sizeName(size)
		s.plot(x, work, viaDaemon+" write", throughDaemons(sized("write-bw", size)))
		s.plot(x, work, viaDaemon+" read", throughDaemons(sized("read-bw", size)))
		if size <= maxFrame {
			s.plot(x, work, bareXDP, wirelimit(size))
		}
		s.plot(x, work, ucxPut, ucx("ucp_put_bw", size))
		s.plot(x, work, ucxTag, ucx("tag_bw", size))
		s.plot(x, work, plainTCP, iperf(plainPair, size))
	}
	return s
}

func latencyBySize() section {
	s := section{name: "latency-by-size", slow: true, chart: &chart{title: "Half a round trip by size", x: "Message", y: latency, logX: true, logY: true}}
	for _, size := range []int{small, 1 << 10, maxFrame, bulk} {
		x, work := float64(size), sizeName(size)
		s.plot(x, work, viaDaemon+" write", throughDaemons(sized("write-lat", size)))
		s.plot(x, work, viaEmbedded+" send", embedded(sized("send-lat", size)))
		if size <= maxFrame {
			s.plot(x, work, bareXDP, wirelimit(size, "-latency"))
		}
		s.plot(x, work, ucxPut, ucx("ucp_put_lat", size))
		s.plot(x, work, ucxTag, ucx("tag_lat", size))
		s.plot(x, work, plainTCP, sockperf(size))
	}
	return s
}

func localSection() section {
	s := section{name: "local"}
	const work = "write-bw on one host, 64 KiB"
	write := s.add(work, viaDaemon, gbps, rxeperf(daemonLoopback, sized("write-bw", bulk)))
	s.aim(s.feature(ratio(write, s.add(work, plainTCP, gbps, iperf(plainLoopback, bulk)), gbps)), above, 1)
	return s
}

func lossSection() section {
	s := section{name: "loss", chart: &chart{title: "Goodput by loss, 64 KiB messages", x: "Frames dropped each way", y: gbps}}
	share := map[float64]float64{1: 0.8, 5: 0.5}
	for _, test := range []string{"write-bw", "read-bw"} {
		for _, percent := range []float64{0, 1, 2, 5} {
			k := s.plot(percent, fmt.Sprint(percent, "% loss"), viaDaemon+" "+test, lossy(percent, sized(test, bulk)))
			if bound, ok := share[percent]; ok {
				s.aim(ratio(k, key{"0% loss", k.Peer}, gbps), atLeast, bound)
			}
		}
	}
	return s
}

func qpSection() section {
	s := section{name: "qps", slow: true, chart: &chart{title: "Rate of 64 B WRITEs by active QPs", x: "Active QPs", y: mpps, logX: true}}
	for count := 1; count <= crowd; count *= 10 {
		s.plot(float64(count), qpName(count), viaDaemon, throughDaemons(onManyQPs(count)))
	}
	s.aim(ratio(key{qpName(crowd), viaDaemon}, key{qpName(1), viaDaemon}, mpps), atLeast, 0.5)
	return s
}

func onManyQPs(count int) string {
	depth := min(1024, max(8, 8192/count)) // Deep queues on every QP would take seconds to drain.
	return fmt.Sprintf("write-bw -s %d -q %d -t %d", small, count, depth)
}

func qpName(count int) string {
	if count == 1 {
		return "1 QP"
	}
	return strconv.Itoa(count) + " QPs"
}

func idleSection() section {
	s := section{name: "idle"}
	test := sized("send-lat", small)
	lone := s.add("send-lat, no idle QP", viaDaemon, latency, throughDaemons(test))
	beside := s.add("send-lat, 10000 idle QPs", viaDaemon, latency, throughDaemons(fmt.Sprint(test, " --idle-qps ", crowd)))
	s.aim(ratio(beside, lone, latency), atMost, 1.2)
	s.aim(alone(s.add("memory of 10000 idle QPs", viaDaemon, perQP, memoryPerQP(crowd)), perQP), below, 8)
	s.last().once = true
	s.aim(alone(s.add("an idle daemon", viaDaemon, idleShare, idleDaemon), idleShare), below, 1)
	return s
}

func incastSection() section {
	s := section{name: "incast", stretch: incastStretch}
	k := s.add("4 hosts into 0.5 Gb/s", viaDaemon, gbps, incast)
	s.aim(alone(k, gbps), atLeast, 0.9*bottleneckGbps)
	s.aim(alone(k, fairness), atLeast, 0.9)
	return s
}

func sharingSection() section {
	s := section{name: "sharing", slow: true, stretch: 2}
	s.aim(alone(s.add("a 32 MiB READ through 0.1 Gb/s", viaDaemon, gbps, slowRead), gbps), atLeast, 0.85*slowPortGbps)
	for _, test := range []string{"write-bw", "read-bw"} {
		work, command := test+", 1 MiB, MTU 1500", sized(test, 1<<20)+" -t 16"
		near := s.add(work, viaDaemon, gbps, rxeperf(delayedPair(0), command))
		far := s.add(work+", 1 ms each way", viaDaemon, gbps, rxeperf(delayedPair(time.Millisecond), command))
		s.aim(ratio(far, near, gbps), atLeast, 0.7)
	}
	const beside = "an 8 B WRITE beside "
	reads := s.add(beside+"16 long READs", viaDaemon, longest, besideLongReads)
	dead := s.add(beside+"3000 dead QPs", viaDaemon, longest, besideDeadQPs)
	refused := s.add(beside+"1000 QPs in RNR", viaDaemon, longest, besideRNR)
	for _, k := range []key{reads, dead, refused} {
		s.aim(alone(k, longest), below, 50)
	}
	s.aim(alone(dead, toFail), below, 2)
	return s
}
