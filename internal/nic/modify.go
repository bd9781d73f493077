package nic

import (
	"fmt"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/nic/engine"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A connected QP answers congestion marks, and says so in the low bits of its traffic class.
const (
	ecnBits    = 0b11
	ecnCapable = 0b10
)

// Modify changes a QP's attributes, or nothing. A new path is resolved only after all else has been
// checked, since that may take seconds.
func (q *QP) Modify(a abi.QPAttr, mask ib.AttrMask) (err error) {
	attr := transportAttr(a)
	var path *link.Path
	if mask&ib.AttrPath != 0 {
		var destQP ib.QPN
		q.shard.Do(func(*engine.Shard) { destQP, err = q.engine.Transport().Snapshot().DestQP, q.check(&a, &attr, mask) })
		if err != nil {
			return err
		}
		if mask&ib.AttrDestQPN != 0 {
			destQP = a.DestQP
		}
		address := a.Path
		address.TrafficClass = address.TrafficClass&^ecnBits | ecnCapable
		path, err = q.dev.resolve(address, wire.FlowLabel(q.number, destQP))
		if err != nil {
			return err
		}
		if mask&ib.AttrMTU != 0 {
			q.dev.checkRouteMTU(path, a.MTU)
		}
	}
	q.shard.Do(func(*engine.Shard) {
		err = q.check(&a, &attr, mask)
		if err != nil {
			return
		}
		if path != nil {
			q.address.Store(new(a.Path))
		} else if mask&ib.AttrState != 0 && a.State == ib.StateReset {
			q.address.Store(nil)
		}
		path, err = q.engine.Modify(&attr, mask, path)
	})
	path.Release() // The one that was replaced, or was not needed after all.
	return err
}

// checkRouteMTU warns of a path MTU that the route does not carry. It is no error, since both ends must
// agree on one, and small messages still pass.
func (d *Device) checkRouteMTU(path *link.Path, mtu ib.MTU) {
	if fits := d.pathMTU(path.Source, path.Dest); fits < mtu && !path.Local {
		d.routeMTUWarning.Do(func() {
			d.log.Warn("a QP's path MTU is larger than its route carries, so large messages will fail; "+
				"give both ends the smaller one, or connect through the connection manager",
				zap.Stringer("peer", path.Dest), zap.Uint32("path_mtu", uint32(mtu)), zap.Uint32("fits", uint32(fits)))
		})
	}
}

func (q *QP) check(a *abi.QPAttr, attr *transport.Attr, mask ib.AttrMask) error {
	if err := q.engine.Transport().Check(attr, mask); err != nil {
		return abi.Refuse(unix.EINVAL, "%v", err)
	}
	state := q.dev.link.State()
	switch dest := a.Path.Dest.Addr(); {
	case mask&ib.AttrPort != 0 && a.Port != 1:
		return abi.Refuse(unix.EINVAL, "%v is %d; the device has only port 1", ib.AttrPort, a.Port)
	case mask&ib.AttrPKeyIndex != 0 && a.PKeyIndex != 0:
		return abi.Refuse(unix.EINVAL, "%v is %d; the device has only index 0", ib.AttrPKeyIndex, a.PKeyIndex)
	case mask&ib.AttrPath != 0 && dest.IsMulticast():
		return abi.Refuse(unix.EINVAL, "%v leads to the multicast group %v; use a UD QP for that", ib.AttrPath, dest)
	case mask&ib.AttrMTU != 0 && int(a.MTU)+link.MaxOverhead > state.MTU && !state.IsLocal(dest):
		otherwise := fmt.Sprint(", or raise the interface's MTU to ", int(a.MTU)+link.MaxOverhead)
		if state.Limit != "" {
			otherwise = ": " + state.Limit
		}
		return abi.Refuse(unix.EINVAL, "%v %d does not fit the link, which carries packets of %d bytes; use %d%s",
			ib.AttrMTU, a.MTU, state.MTU, state.PathMTU(), otherwise)
	}
	return nil
}

func transportAttr(a abi.QPAttr) transport.Attr {
	return transport.Attr{
		State: a.State, CurrentState: a.CurrentState, NotifyDrained: a.NotifyDrained,
		Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
		MaxReads: a.MaxReads, MaxPeerReads: a.MaxPeerReads, Access: a.Access, MTU: a.MTU,
		DestQP: a.DestQP, SendPSN: a.SendPSN, RecvPSN: a.RecvPSN, QKey: a.QKey,
	}
}

// Query returns a QP's attributes.
func (q *QP) Query() abi.QPAttr {
	var t transport.Snapshot
	q.shard.Do(func(*engine.Shard) { t = q.engine.Transport().Snapshot() })
	return abi.QPAttr{
		Path: q.path(), Port: 1, State: t.State, CurrentState: t.State, NotifyDrained: t.NotifyDrained,
		Timeout: t.Timeout, RetryCount: t.RetryCount, RNRRetry: t.RNRRetry, MinRNRTimer: t.MinRNRTimer,
		MaxReads: t.MaxReads, MaxPeerReads: t.MaxPeerReads, Access: t.Access, MTU: t.MTU,
		DestQP: t.DestQP, SendPSN: t.SendPSN, RecvPSN: t.RecvPSN, QKey: t.QKey, Draining: t.Draining, Cause: t.Cause,
	}
}

func (q *QP) path() abi.Path {
	if a := q.address.Load(); a != nil {
		return *a
	}
	return abi.Path{}
}
