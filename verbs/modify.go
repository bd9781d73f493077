package verbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A Path leads to a peer.
type Path struct {
	// Dest is the peer. The zone of a link-local address must be an interface of the device, and
	// chooses the source.
	Dest netip.Addr
	// Source is one of the device's GIDs. If it is zero, the one most like Dest is used.
	Source       netip.Addr
	HopLimit     uint8 // 64 if it is 0 or 1.
	TrafficClass uint8
	Priority     uint8  // On a VLAN, 0 to 7.
	FlowLabel    uint32 // 20 bits, which also give the UDP source port. Chosen by the device if 0.
}

// resolvePath turns a path's source into an index of the GID table.
func (d *Device) resolvePath(p Path) (abi.Path, error) {
	info, err := d.gidTable()
	if err != nil {
		return abi.Path{}, err
	}
	gids, err := info.within(p.Dest, p.Source)
	if err != nil {
		return abi.Path{}, err
	}
	dest, source := bare(p.Dest), bare(p.Source)
	if !source.IsValid() {
		source = closest(gids, dest)
	}
	index := slices.Index(gids, source)
	switch {
	case !dest.IsValid():
		return abi.Path{}, invalid("the path has no destination; set it to the peer's GID, which is its IP address")
	case !source.IsValid():
		return abi.Path{}, invalid(fmt.Sprintf("%s has no address of the same IP version as %v; give its interface one", info.Name, dest))
	case index < 0:
		return abi.Path{}, invalid(fmt.Sprintf("%v is not a GID of %s; pick one that rxe devices lists", source, info.Name))
	}
	return abi.Path{
		Dest: abi.GIDOf(dest), SourceIndex: uint8(index), HopLimit: p.HopLimit, TrafficClass: p.TrafficClass,
		ServiceLevel: p.Priority, FlowLabel: p.FlowLabel,
	}, nil
}

func bare(a netip.Addr) netip.Addr { return a.Unmap().WithZone("") }

// closest returns the GID of dest's IP version that has the longest prefix in common with it.
// A link-local GID is a last resort for any other destination.
func closest(gids []netip.Addr, dest netip.Addr) (best netip.Addr) {
	bestScore := -1
	for _, gid := range gids {
		if !gid.IsValid() || gid.Is4() != dest.Is4() {
			continue
		}
		score := 0
		if gid.IsLinkLocalUnicast() == dest.IsLinkLocalUnicast() {
			for score = 1; score <= gid.BitLen() && netip.PrefixFrom(gid, score).Contains(dest); {
				score++
			}
		}
		if score > bestScore {
			best, bestScore = gid, score
		}
	}
	return best
}

// QPAttr holds the attributes of a queue pair.
type QPAttr struct {
	State  QPState
	Access Access // What the peer may do.
	QKey   QKey

	Path    Path
	MTU     MTU
	DestQP  QPN
	SendPSN PSN // The next to be sent,
	RecvPSN PSN // and the next expected.

	Timeout      uint8 // For an ACK: 4.096 us times 2 to this power, up to 31. 0 is never.
	RetryCount   uint8 // Up to 7.
	RNRRetry     uint8 // Up to 6, or 7 for no limit.
	MinRNRTimer  uint8 // The code for how long the peer waits after an RNR NAK; 12 is 0.64 ms.
	MaxReads     uint8 // READs and atomics that this QP may have outstanding,
	MaxPeerReads uint8 // and that the peer may.

	NotifyDrained bool  // Raise EventSQDrained once the QP has drained in SQD.
	Draining      bool  // Only reported: in SQD, and not yet drained.
	Cause         Cause // Only reported: why the QP last failed.
}

// Modify sets the attributes that mask names, by the rules of ibv_modify_qp, except that the port
// and the P_Key index are implied. An error names the attribute at fault, and changes nothing.
// Setting a path waits for the neighbour to be resolved, for up to a few seconds.
// A move to StateError or StateReset ends the QP's [Conn], if it has one.
func (qp *QP) Modify(a QPAttr, mask AttrMask) error {
	if mask&AttrState != 0 && (a.State == StateError || a.State == StateReset) {
		return qp.stop(func() error { return qp.modify(a, mask) })
	}
	return qp.modify(a, mask)
}

func (qp *QP) modify(a QPAttr, mask AttrMask) (err error) {
	r := abi.ModifyRequest{QP: qp.handle, Mask: mask, Attr: abi.QPAttr{
		Port: 1, State: a.State, Access: a.Access, QKey: a.QKey, MTU: a.MTU, DestQP: a.DestQP, SendPSN: a.SendPSN, RecvPSN: a.RecvPSN,
		Timeout: a.Timeout, RetryCount: a.RetryCount, RNRRetry: a.RNRRetry, MinRNRTimer: a.MinRNRTimer,
		MaxReads: a.MaxReads, MaxPeerReads: a.MaxPeerReads, NotifyDrained: a.NotifyDrained,
	}}
	if mask&AttrState != 0 && a.State == StateInit {
		r.Mask |= ib.AttrPort | ib.AttrPKeyIndex
	}
	if mask&AttrPath != 0 {
		r.Attr.Path, err = qp.dev.resolvePath(a.Path)
	}
	if err == nil {
		_, err = abi.ModifyQP.Do(qp.dev.conn, r)
	}
	if err == nil && mask&AttrPath != 0 {
		qp.zone.Store(new(cmp.Or(a.Path.Dest.Zone(), a.Path.Source.Zone())))
	}
	if mask&AttrState != 0 && a.State == StateReset {
		qp.dev.deliverAll(0)
	}
	return qp.explain("modify QP", err)
}

// Query returns the QP's attributes.
func (qp *QP) Query() (QPAttr, error) {
	r, err := abi.QueryQP.Do(qp.dev.conn, abi.Object{Handle: qp.handle})
	if err != nil {
		return QPAttr{}, qp.explain("query QP", err)
	}
	a := QPAttr{
		State: r.State, Access: r.Access, QKey: r.QKey, MTU: r.MTU, DestQP: r.DestQP, SendPSN: r.SendPSN, RecvPSN: r.RecvPSN,
		Timeout: r.Timeout, RetryCount: r.RetryCount, RNRRetry: r.RNRRetry, MinRNRTimer: r.MinRNRTimer,
		MaxReads: r.MaxReads, MaxPeerReads: r.MaxPeerReads, NotifyDrained: r.NotifyDrained, Draining: r.Draining, Cause: r.Cause,
	}
	if p := r.Path; p.Dest.Addr().IsValid() {
		a.Path = Path{Dest: p.Dest.Addr(), HopLimit: p.HopLimit, TrafficClass: p.TrafficClass, Priority: p.ServiceLevel, FlowLabel: p.FlowLabel}
		var info DeviceInfo
		info, err = qp.dev.Query()
		if int(p.SourceIndex) < len(info.GIDs) {
			a.Path.Source = info.GIDs[p.SourceIndex]
		}
		if zone := qp.zone.Load(); zone != nil {
			a.Path.Dest, a.Path.Source = zoned(a.Path.Dest, *zone), zoned(a.Path.Source, *zone)
		}
	}
	return a, err
}

// An Endpoint is what one end of a connection tells the other, by any means. It marshals as JSON.
type Endpoint struct {
	GID      netip.Addr `json:"gid"`
	QPN      QPN        `json:"qpn"`
	PSN      PSN        `json:"psn"`       // Of the first packet that it sends.
	MTU      MTU        `json:"mtu"`       // The largest that it takes. 0 leaves it to the other end.
	MaxReads int        `json:"max_reads"` // READs and atomics at once, either way. 0 likewise.
}

// The defaults of Connect.
const (
	defaultReads    = 16
	defaultTimeout  = 14 // 67 ms
	defaultRNRTimer = 12 // 0.64 ms
	maxRetries      = 7
)

// Endpoint returns this end of a connection. Its GID is the first IPv4 address, or failing that an
// IPv6 one. The caller may change any field but QPN before it tells the peer and calls Connect.
func (qp *QP) Endpoint() (Endpoint, error) {
	info, err := qp.dev.Query()
	if err != nil {
		return Endpoint{}, err
	}
	e := Endpoint{QPN: qp.number, PSN: qp.firstPSN, MTU: info.MTU, MaxReads: defaultReads}
	if i := slices.IndexFunc(info.GIDs, netip.Addr.Is4); i >= 0 {
		e.GID = info.GIDs[i]
	} else {
		e.GID = closest(info.GIDs, netip.IPv6Unspecified())
	}
	return e, nil
}

// Connect takes a QP from INIT or RESET to RTS. Both ends call it, with the same two endpoints.
// It uses the smaller of their MTUs and read depths, an ACK timeout of 67 ms with 7 retries, and
// waits without limit for the peer to post a receive. For other settings use [QP.Modify].
func (qp *QP) Connect(local, remote Endpoint) error {
	if zone := local.GID.Zone(); zone != "" { // The peer's is the name of an interface there.
		remote.GID = remote.GID.WithZone(zone)
	}
	mtu := cmp.Or(smaller(local.MTU, remote.MTU), 1024)
	reads := uint8(min(uint(cmp.Or(smaller(local.MaxReads, remote.MaxReads), 1)), abi.MaxReads))
	a := QPAttr{
		Path: Path{Dest: remote.GID, Source: local.GID}, MTU: mtu, DestQP: remote.QPN, RecvPSN: remote.PSN, SendPSN: local.PSN,
		Timeout: defaultTimeout, RetryCount: maxRetries, RNRRetry: maxRetries, MinRNRTimer: defaultRNRTimer,
		MaxReads: reads, MaxPeerReads: reads,
	}
	toRTR, toRTS := AttrState|AttrPath|AttrMTU|AttrDestQPN|AttrRecvPSN, AttrState|AttrSendPSN
	t := qp.config.Type
	if t == RC || t == XRCTarget {
		toRTR, toRTS = toRTR|AttrMaxPeerReads|AttrMinRNRTimer, toRTS|AttrTimeout
	}
	if t == RC || t == XRCInitiator {
		toRTS |= AttrTimeout | AttrRetryCount | AttrRNRRetry | AttrMaxReads
	}
	state, err := qp.state()
	if err == nil && state == StateReset {
		err = qp.start()
	}
	if a.State = StateRTR; err == nil {
		err = qp.Modify(a, toRTR)
	}
	if a.State = StateRTS; err == nil {
		err = qp.Modify(a, toRTS)
	}
	if err != nil {
		return fmt.Errorf("connect QP %d to %v: %w", qp.number, remote.GID, err)
	}
	return nil
}

// state reads the QP's state from shared memory, if it has any.
func (qp *QP) state() (QPState, error) {
	if qp.config.Type == XRCTarget {
		attr, err := qp.Query()
		return attr.State, err
	}
	qp.send.mu.Lock()
	defer qp.send.mu.Unlock()
	if err := qp.send.usable(qp.dev); err != nil {
		return 0, err
	}
	return QPState(qp.send.ring.State.Load()), nil
}

// smaller returns the smaller of two limits, of which 0 is none.
func smaller[T MTU | int](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }
