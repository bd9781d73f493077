package nic

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/version"
	"github.com/rxed/rxed/transport/ib"
)

// Query describes the device to a client.
func (d *Device) Query() abi.DeviceReply {
	state := d.link.State()
	reply := abi.DeviceReply{
		Name: abi.NameOf(d.name), Interface: abi.NameOf(state.Interface), GUID: d.guid,
		Workers: uint32(len(d.shards)), MTU: state.PathMTU(), Up: state.Up, Loopback: state.Loopback,
	}
	for i, a := range state.Addresses[:min(len(state.Addresses), abi.MaxGIDs)] {
		reply.GIDs[i] = abi.GIDEntry{GID: abi.GIDOf(a.IP), Interface: uint32(a.Interface), VLAN: uint32(a.VLAN)}
	}
	return reply
}

// Describe returns the device's row of the listing.
func (d *Device) Describe() report.Device {
	state := d.link.State()
	row := report.Device{
		Name: d.name, Interface: state.Interface, Link: string(state.Kind), Mode: state.Mode, Up: state.Up, MTU: state.PathMTU(), Workers: len(d.shards),
		GUID: fmt.Sprintf("%04x:%04x:%04x:%04x", d.guid>>48, d.guid>>32&0xffff, d.guid>>16&0xffff, d.guid&0xffff),
		GIDs: []report.GID{}, Allow: state.Allow, Version: version.String(),
	}
	for i, a := range state.Addresses {
		if a.IP.IsValid() {
			row.GIDs = append(row.GIDs, report.GID{Index: i, Address: a.IP, VLAN: a.VLAN})
		}
	}
	return row
}

// rowsAtOnce is for how many QPs a listing stops a worker.
const rowsAtOnce = 32

type listedQP struct {
	qp    *QP
	owner *Client
}

// QPs lists by number the queue pairs that have an owner whose user is wanted.
func (d *Device) QPs(wanted func(uid uint32) bool) []report.QP {
	byShard := make([][]listedQP, len(d.shards))
	d.mu.Lock()
	rows := make([]report.QP, 0, len(d.qps))
	for _, q := range d.qps {
		if slices.ContainsFunc(q.owners, func(c *Client) bool { return wanted(c.creds.Uid) }) {
			byShard[q.shard.index] = append(byShard[q.shard.index], listedQP{q, q.owners[0]})
		}
	}
	d.mu.Unlock()
	for i, s := range d.shards {
		for some := range slices.Chunk(byShard[i], rowsAtOnce) {
			for _, l := range some {
				rows = append(rows, report.QP{
					Device: d.name, QPN: l.qp.number, Type: l.qp.typ.String(), PID: int(l.owner.creds.Pid), Worker: i, Peer: l.qp.path().Dest.Addr(),
					Memory: l.owner.Process.Load().Way(),
					State:  "UNKNOWN", LastError: "its worker does not answer; look for a client whose memory is on a file system that hangs",
				})
			}
			s.Peek(func(*engine.Shard) {
				for j, l := range some {
					l.qp.describe(&rows[len(rows)-len(some)+j])
				}
			})
		}
	}
	slices.SortFunc(rows, func(a, b report.QP) int { return cmp.Compare(a.QPN, b.QPN) })
	return rows
}

// describe fills in what only the QP's shard knows.
func (q *QP) describe(row *report.QP) {
	t := q.engine.Transport().Snapshot()
	row.State, row.LastError, row.PeerQPN, row.MTU = t.State.String(), "", t.DestQP, t.MTU
	row.SendPSN, row.RecvPSN, row.MSN, row.Resent, row.Traffic = t.SendPSN, t.RecvPSN, t.MSN, t.Resent, q.engine.Traffic()
	if t.Cause != ib.CauseNone {
		row.LastError = t.Cause.String()
	}
}

// SentPackets returns how many packets the QP has sent, or 0 while its worker is stuck. It may have been closed.
func (q *QP) SentPackets() (n uint64) {
	q.shard.Peek(func(*engine.Shard) { n = q.engine.Traffic().SentPackets })
	return n
}

// Stats returns the device's counters, summed over its shards. A worker that is stuck gives those that
// it gave last. Of the objects it has only the connection manager's records.
func (d *Device) Stats() report.Stats {
	n := map[string]uint64{"drop_events": d.lostEvents.Load(), "link_downed": d.linkDowns.Load()}
	add := func(name string, value uint64) { n[name] += value }
	for _, s := range d.shards {
		s.Peek(func(e *engine.Shard) { s.counters.Store(e.Counters()) })
		s.counters.Load().Each(add)
		s.port.Counters(add)
	}
	d.link.Counters(add)
	d.cm.counters(add)
	stats := report.Stats{Device: d.name, Counters: n, Objects: map[string]int64{"cm_records": d.cm.size()}}
	if acks := n["sent_acks"]; acks > 0 {
		stats.MessagesPerACK = float64(n["acked_messages"]) / float64(acks)
	}
	return stats
}

// Census returns how many entries the device's tables and shards have. Without clients they have none.
func (d *Device) Census() int {
	n := d.keys.Len()
	for _, s := range d.shards {
		s.Do(func(e *engine.Shard) { n += e.Census() })
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return n + len(d.clients) + len(d.qps) + len(d.xrcds) + len(d.srqs) + len(d.groups)
}
