package nic

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport/ib"
)

// A counter is something that a worker counts outside the transport.
type counter uint8

const (
	dropMalformed counter = iota
	dropICRC
	dropNoQP
	dropAddress
	dropLinkDown
	dropInboxFull
	dropCQOverrun
	dropPartingACK
	dropCapture
	dropInjected
	injectedDuplicates
	injectedReorders
	numCounters
)

var counterNames = [numCounters]string{
	dropMalformed:      "drop_malformed",
	dropICRC:           "drop_icrc",
	dropNoQP:           "drop_no_qp",
	dropAddress:        "drop_address",
	dropLinkDown:       "drop_link_down",
	dropInboxFull:      "drop_inbox_full",
	dropCQOverrun:      "drop_cq_overrun",
	dropPartingACK:     "drop_parting_ack",
	dropCapture:        "capture_missed",
	dropInjected:       "drop_injected",
	injectedDuplicates: "injected_duplicates",
	injectedReorders:   "injected_reorders",
}

func (s *session) report(r abi.ReportRequest) (abi.Empty, error) {
	switch r.Kind {
	case abi.ReportDevices:
		return abi.Empty{}, giveListing(s, func(d *Device) []report.Device { return []report.Device{d.Describe()} })
	case abi.ReportQPs:
		return abi.Empty{}, giveListing(s, func(d *Device) []report.QP { return d.listQPs(s.maySee) })
	case abi.ReportStats:
		return abi.Empty{}, giveListing(s, func(d *Device) []report.Stats { return []report.Stats{d.Stats()} })
	default:
		return abi.Empty{}, abi.Refuse(unix.EOPNOTSUPP, "this rxed has no listing %d; upgrade it", r.Kind)
	}
}

// giveListing adds the rows of all devices to the reply, in a file since there may be very many.
func giveListing[T report.Row](s *session, list func(*Device) []T) error {
	s.server.listing.Lock()
	defer s.server.listing.Unlock()
	rows := []T{}
	for _, d := range s.server.devices {
		rows = append(rows, list(d)...)
	}
	text, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	mapping, err := s.share("listing", len(text))
	if err != nil {
		return err
	}
	copy(mapping, text)
	abi.Unmap(mapping)
	return nil
}

// Describe returns the device's row of the listing.
func (d *Device) Describe() report.Device {
	state := d.link.State()
	row := report.Device{
		Name: d.name, Interface: state.Interface, Mode: state.Mode, Up: state.Up, MTU: pathMTU(state), Workers: len(d.workers),
		GUID: fmt.Sprintf("%04x:%04x:%04x:%04x", d.guid>>48, d.guid>>32&0xffff, d.guid>>16&0xffff, d.guid&0xffff),
		GIDs: []report.GID{},
	}
	for i, a := range state.Addresses {
		if a.IP.IsValid() {
			row.GIDs = append(row.GIDs, report.GID{Index: i, Address: a.IP, VLAN: a.VLAN})
		}
	}
	return row
}

// maySee hides other users' QPs. With a QP's number and PSN, anyone could send to it as its peer.
func (s *session) maySee(q *qp) bool {
	return s.privileged() || slices.ContainsFunc(q.handles, func(h *qpHandle) bool { return h.session.peer.Uid == s.peer.Uid })
}

// QPs lists the queue pairs by number.
func (d *Device) QPs() []report.QP { return d.listQPs(func(*qp) bool { return true }) }

// listQPs stops each worker for a few QPs at a time only.
func (d *Device) listQPs(wanted func(*qp) bool) []report.QP {
	d.mu.Lock()
	defer d.mu.Unlock()
	numbers := slices.DeleteFunc(slices.Sorted(maps.Keys(d.qps)), func(n ib.QPN) bool { return !wanted(d.qps[n]) })
	rows := make([]report.QP, len(numbers))
	byWorker := make([][]int, len(d.workers))
	for i, n := range numbers {
		rows[i].QPN = n
		byWorker[d.workerOf(n)] = append(byWorker[d.workerOf(n)], i)
	}
	for index, all := range byWorker {
		for some := range slices.Chunk(all, batch) {
			d.workers[index].do(func() {
				for _, i := range some {
					rows[i] = d.qps[rows[i].QPN].describe()
				}
			})
		}
	}
	return rows
}

func (q *qp) describe() report.QP {
	t := q.engine.Snapshot()
	row := report.QP{
		Device: q.worker.dev.name, QPN: q.number, Type: q.typ.String(), State: t.State.String(),
		PID: int(q.handles[0].session.peer.Pid), Worker: q.worker.index, Peer: q.path.Dest.Addr(), PeerQPN: t.DestQP,
		MTU: t.MTU, SendPSN: t.SendPSN, RecvPSN: t.RecvPSN, MSN: t.MSN, Resent: t.Resent, Traffic: q.traffic,
	}
	if t.Cause != ib.CauseNone {
		row.LastError = t.Cause.String()
	}
	return row
}

// Stats returns the device's counters, summed over its workers.
func (d *Device) Stats() report.Stats {
	n := map[string]uint64{"drop_events": d.lostEvents.Load()}
	for _, w := range d.workers {
		w.lock()
		own, ofTransport, traffic := w.counters, w.transportCounters, w.traffic
		w.unlock()
		for c, name := range counterNames {
			n[name] += own[c]
		}
		for name, value := range ofTransport.All() {
			n[name] += value
		}
		n["sent_pkts"] += traffic.SentPackets
		n["sent_bytes"] += traffic.SentBytes
		n["rcvd_pkts"] += traffic.ReceivedPackets
		n["rcvd_bytes"] += traffic.ReceivedBytes
	}
	add := func(name string, value uint64) { n[name] += value }
	d.link.Counters(add)
	d.cm.counters(add)
	stats := report.Stats{Device: d.name, Counters: n, Objects: d.objects()}
	if acks := n["sent_acks"]; acks > 0 {
		stats.MessagesPerACK = float64(n["acked_messages"]) / float64(acks)
	}
	return stats
}

// objects counts what the device's clients have.
func (d *Device) objects() map[string]int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	total := cost{resourceConnections: int64(len(d.sessions))}
	for s := range d.sessions {
		for _, o := range s.objects {
			h := o.base()
			total[h.kind]++
			total[resourceMemory] += h.cost[resourceMemory]
		}
	}
	named := map[string]int64{}
	for r, l := range limits {
		named[l.name] = total[r]
	}
	named["cm_records"] = d.cm.size()
	return named
}
