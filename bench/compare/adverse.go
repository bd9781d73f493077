package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/report"
)

const (
	incastSenders  = 4
	incastStretch  = 4
	bottleneckGbps = 0.5
	// The flows share the bottleneck for this long before they are measured.
	incastSettle = 500 * time.Millisecond
)

// lossy runs a test across a bridge that drops RoCE frames at random, both ways. Without loss the
// frames pass the same rules.
func lossy(percent float64, test string) probe {
	return func(r *rig) (reading, error) {
		sw, hosts, err := r.bridged(1)
		if err != nil {
			return nil, err
		}
		bridge := &host{Host: sw.Host, cpu: clientCPU}
		rules := fmt.Sprintf(`table bridge loss { chain forward { type filter hook forward priority 0;
			udp dport 4791 numgen random mod 10000 >= %.0f counter accept; udp dport 4791 counter drop; }; }`, percent*100)
		if _, err := r.output(bridge, "nft", rules); err != nil {
			return nil, err
		}
		got, err := r.rxeperf(hosts[1], hosts[0], test)
		if err != nil {
			return nil, err
		}
		listing, err := r.output(bridge, "nft", "list", "ruleset")
		if err != nil {
			return nil, err
		}
		got[dropped], err = parseDropped(listing)
		return got, err
	}
}

// incast sends from several hosts into one slow port. The receiver's daemon says what each flow
// has delivered, so that all are measured over the same time.
func incast(r *rig) (reading, error) {
	sw, hosts, err := r.bridged(incastSenders)
	if err != nil {
		return nil, err
	}
	if err := r.slowDown(sw, bottleneckGbps, "256kb"); err != nil {
		return nil, err
	}
	receiver := hosts[0]
	flows, err := r.startFlows(receiver, hosts[1:])
	if err != nil {
		return nil, err
	}
	err = r.await(func() bool {
		qps, err := ask(receiver, report.QPs)
		return err == nil && len(slices.DeleteFunc(qps, func(q report.QP) bool { return q.ReceivedPackets == 0 })) == incastSenders
	}, flows...)
	if err != nil {
		return nil, err
	}
	if err := r.pause(incastSettle, flows...); err != nil {
		return nil, err
	}
	return withCores(func() (reading, error) { return r.watchFlows(receiver, flows) })
}

// slowDown shapes the port that leads to a switch's first host.
func (r *rig) slowDown(sw *netlab.Switch, rateGbps float64, queue string) error {
	shaper := words("tc qdisc add dev port1 root tbf rate %gmbit burst 32kb limit %s", rateGbps*1000, queue)
	_, err := r.output(&host{Host: sw.Host, cpu: clientCPU}, shaper...)
	return err
}

// startFlows starts WRITEs that outlast the sample. An rxeperf exits if its QP fails.
func (r *rig) startFlows(receiver *host, senders []*host) (flows []*process, err error) {
	deadline, _ := r.ctx.Deadline()
	for i, sender := range senders {
		command := slices.Concat([]string{r.program("rxeperf")}, words("write-bw -e -D %.0f -p %d --json", time.Until(deadline).Seconds(), port+i))
		server, err := r.start(receiver, command)
		if err != nil {
			return nil, err
		}
		client, err := r.start(sender, append(command, receiver.IPv4.String()))
		if err != nil {
			return nil, err
		}
		flows = append(flows, client, server)
	}
	return flows, nil
}

func (r *rig) watchFlows(receiver *host, flows []*process) (reading, error) {
	start := time.Now()
	before, err := ask(receiver, report.QPs)
	if err != nil {
		return nil, err
	}
	if err := r.pause(r.length, flows...); err != nil {
		return nil, err
	}
	elapsed := time.Since(start)
	after, err := ask(receiver, report.QPs)
	if err != nil {
		return nil, err
	}
	return goodput(before, after, elapsed)
}

// goodput counts the packets that each QP has executed, all of which are full.
func goodput(before, after []report.QP, elapsed time.Duration) (reading, error) {
	var shares []float64
	var total float64
	for _, was := range before {
		i := slices.IndexFunc(after, func(q report.QP) bool { return q.QPN == was.QPN })
		if i < 0 || after[i].LastError != "" {
			return nil, errors.New("a QP has failed")
		}
		share := float64(after[i].RecvPSN.Sub(was.RecvPSN)) * float64(was.MTU) * 8 / 1e9 / elapsed.Seconds()
		shares, total = append(shares, share), total+share
	}
	return reading{gbps: total, fairness: jain(shares)}, nil
}
