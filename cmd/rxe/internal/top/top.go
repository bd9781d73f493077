// Package top turns two listings of queue pairs into rates.
package top

import (
	"cmp"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport/ib"
)

// Rates are per second, and count whole frames.
type Rates struct {
	SentGbps        float64 `json:"sent_gbps"`
	ReceivedGbps    float64 `json:"rcvd_gbps"`
	SentPackets     float64 `json:"sent_pps"`
	ReceivedPackets float64 `json:"rcvd_pps"`
	Resent          float64 `json:"resent_pps"`
}

func (r *Rates) add(other Rates) {
	r.SentGbps += other.SentGbps
	r.ReceivedGbps += other.ReceivedGbps
	r.SentPackets += other.SentPackets
	r.ReceivedPackets += other.ReceivedPackets
	r.Resent += other.Resent
}

func busiestFirst(a, b Rates) int {
	return cmp.Compare(b.SentGbps+b.ReceivedGbps, a.SentGbps+a.ReceivedGbps)
}

// A QP is the traffic of one queue pair.
type QP struct {
	Device string     `json:"device"`
	QPN    ib.QPN     `json:"qpn"`
	Type   string     `json:"type"`
	State  string     `json:"state"`
	PID    int        `json:"pid"`
	Peer   netip.Addr `json:"peer,omitzero"`
	Rates
}

// A Process is the traffic of all queue pairs of one process.
type Process struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	QPs     int    `json:"qps"`
	Rates
}

// A View is what happened in one interval. The busiest come first.
type View struct {
	Seconds   float64   `json:"seconds"`
	Processes []Process `json:"processes"`
	QPs       []QP      `json:"qps"`
}

type identity struct {
	device string
	qpn    ib.QPN
}

// Between compares two listings. A QP that is only in the later one is counted from zero.
func Between(before, after []report.QP, elapsed time.Duration) View {
	earlier := make(map[identity]report.QP, len(before))
	for _, q := range before {
		earlier[identity{q.Device, q.QPN}] = q
	}
	v := View{Seconds: elapsed.Seconds(), QPs: make([]QP, len(after))}
	for i, q := range after {
		v.QPs[i] = QP{q.Device, q.QPN, q.Type, q.State, q.PID, q.Peer, rates(earlier[identity{q.Device, q.QPN}], q, v.Seconds)}
	}
	slices.SortStableFunc(v.QPs, func(a, b QP) int { return busiestFirst(a.Rates, b.Rates) })
	v.Processes = byProcess(v.QPs)
	return v
}

func rates(before, after report.QP, seconds float64) Rates {
	rate := func(from, to uint64) float64 {
		if to < from { // The QP has been reset.
			from = 0
		}
		return float64(to-from) / seconds
	}
	const gigabit = 1e9 / 8
	return Rates{
		SentGbps:        rate(before.SentBytes, after.SentBytes) / gigabit,
		ReceivedGbps:    rate(before.ReceivedBytes, after.ReceivedBytes) / gigabit,
		SentPackets:     rate(before.SentPackets, after.SentPackets),
		ReceivedPackets: rate(before.ReceivedPackets, after.ReceivedPackets),
		Resent:          rate(before.Resent, after.Resent),
	}
}

func byProcess(qps []QP) []Process {
	processes, index := []Process{}, map[int]int{}
	for _, q := range qps {
		if _, seen := index[q.PID]; !seen {
			index[q.PID] = len(processes)
			processes = append(processes, Process{PID: q.PID, Command: command(q.PID)})
		}
		p := &processes[index[q.PID]]
		p.QPs++
		p.add(q.Rates)
	}
	slices.SortStableFunc(processes, func(a, b Process) int { return busiestFirst(a.Rates, b.Rates) })
	return processes
}

// command returns a process's name, or "". The process chose it, so it is made safe for a terminal.
func command(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, strings.TrimSuffix(string(name), "\n"))
}
