package nic

import (
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link/tap"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport/ib"
)

// CaptureMemory is how much memory a capture takes until it closes its stream.
const CaptureMemory = tap.CaptureMemory

// Capture copies the device's frames to a stream, until stop is called. Unless it fails, it closes the
// stream after the last.
func (d *Device) Capture(out io.WriteCloser) (stop func(), err error) {
	c := d.tap.Capture(out)
	if c == nil {
		return nil, abi.Refuse(unix.EBUSY, "%s is being captured already; stop that capture first", d.name)
	}
	return c.Stop, nil
}

// SetFaults replaces what the device does to the packets that it receives.
func (d *Device) SetFaults(f abi.Faults) {
	d.tap.SetFaults(f)
	for _, s := range d.shards {
		s.Wake() // It may be asleep until a delayed packet is due.
	}
}

// SetPeerFaults replaces what the device does to the packets from one address.
func (d *Device) SetPeerFaults(f abi.PeerFaults) error {
	if !d.tap.SetPeerFaults(f.Peer.Addr(), f.Faults) {
		return abi.Refuse(unix.ENOSPC, "%d peers have faults of their own already; clear some", abi.MaxFaultPeers)
	}
	for _, s := range d.shards {
		s.Wake()
	}
	return nil
}

// PeerFaults returns the faults of the first peer after an address, or zeros.
func (d *Device) PeerFaults(after abi.GID) abi.PeerFaults { return d.tap.PeerFaults(after.Addr()) }

// Faults returns what SetFaults has set.
func (d *Device) Faults() abi.Faults { return d.tap.Faults() }

// findQP returns the QP with a number and its owners, or nil.
func (d *Device) findQP(n ib.QPN) (*QP, []*Client) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if q := d.qps[n]; q != nil && len(q.owners) > 0 {
		return q, slices.Clone(q.owners)
	}
	return nil, nil
}

// FailQP moves a QP to the error state, if the user who owns it is one that the caller may act for.
func (d *Device) FailQP(n ib.QPN, cause ib.Cause, mayActFor func(uid uint32) bool) (err error) {
	q, owners := d.findQP(n)
	switch {
	case q == nil:
		return abi.Refuse(unix.ENOENT, "%s has no QP %d; see rxe qps", d.name, n)
	case !mayActFor(owners[0].creds.Uid):
		return abi.Refuse(unix.EPERM, "QP %d is another user's; run as root", n)
	}
	q.shard.Do(func(*engine.Shard) {
		if state := q.engine.Transport().Snapshot().State; state == ib.StateReset || state == ib.StateError {
			err = abi.Refuse(unix.EINVAL, "QP %d is in %v; pick one that is in use", n, state)
			return
		}
		q.engine.Fail(cause)
		q.engine.FlushQueues()
	})
	return err
}
