package main

import (
	"cmp"
	"slices"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
)

// rxeperf runs a test, such as "write-bw -s 64", on a network.
func rxeperf(connect network, test string) probe {
	return func(r *rig) (reading, error) {
		client, server, err := connect(r)
		if err != nil {
			return nil, err
		}
		return r.rxeperf(client, server, test)
	}
}

func throughDaemons(test string) probe { return rxeperf(daemonPair, test) }

func embedded(test string) probe {
	return func(r *rig) (reading, error) {
		return rxeperf(plainPair, test+" --embedded "+netlab.Iface+" "+r.linkFlag())(r)
	}
}

func (r *rig) rxeperf(client, server *host, test string) (reading, error) {
	command := slices.Concat([]string{r.program("rxeperf")}, words("%s -D %g -p %d --json", test, r.length.Seconds(), port))
	got, err := r.exchange(client, server, append(slices.Clip(command), server.IPv4.String()), command, parseJSON)
	if err != nil || server.daemon == nil {
		return got, err
	}
	stats, err := ask(server, report.AllStats)
	if err != nil {
		return nil, err
	}
	got[perACK] = stats[0].MessagesPerACK
	return got, nil
}

// engine runs a Go benchmark of package embedded, with all its threads on one CPU.
func engine(size int) probe {
	return func(r *rig) (reading, error) {
		command := append([]string{r.program("embedded.test")},
			words("-test.run ^$ -test.bench ^BenchmarkWrite$/^%d$ -test.benchtime %v", size, r.length)...)
		return r.timed(&host{cpu: clientCPU}, command, func(out string) (reading, error) { return parseGoBenchmark(out, size) })
	}
}

// idleDaemon measures the busier of two daemons that have had traffic and now have none.
func idleDaemon(r *rig) (reading, error) {
	client, server, err := daemonPair(r)
	if err != nil {
		return nil, err
	}
	if _, err := r.connect(client, server, 1, 0); err != nil {
		return nil, err
	}
	if _, err := r.rxeperf(client, server, "write-bw"); err != nil {
		return nil, err
	}
	const settle = 100 * time.Millisecond // For the server to exit, and its daemon to free its objects.
	if err := r.pause(settle); err != nil {
		return nil, err
	}
	start := time.Now()
	clientBefore, errA := client.daemon.cpuTime()
	serverBefore, errB := server.daemon.cpuTime()
	errC := r.pause(2*r.length, client.daemon, server.daemon)
	clientAfter, errD := client.daemon.cpuTime()
	serverAfter, errE := server.daemon.cpuTime()
	used := max(clientAfter-clientBefore, serverAfter-serverBefore)
	return reading{idleShare: 100 * used.Seconds() / time.Since(start).Seconds()}, cmp.Or(errA, errB, errC, errD, errE)
}

// memoryPerQP measures by how much connected QPs make a daemon grow.
func memoryPerQP(count int) probe {
	return func(r *rig) (reading, error) {
		client, server, err := daemonPair(r)
		if err != nil {
			return nil, err
		}
		before, err := server.daemon.anonymousKiB()
		if err != nil {
			return nil, err
		}
		if _, err := r.connect(client, server, count, 0); err != nil {
			return nil, err
		}
		after, err := server.daemon.anonymousKiB()
		return reading{perQP: (after - before) / float64(count)}, err
	}
}
