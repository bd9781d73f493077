package transport

import (
	"fmt"

	"github.com/rxed/rxed/transport/ib"
)

// MaxReads is the most READs and atomics that a QP has outstanding, in each direction.
const MaxReads = 128

// Attr holds the attributes of a QP that the transport acts on. The path is its owner's.
type Attr struct {
	State         ib.QPState
	CurrentState  ib.QPState // What the caller takes the state to be.
	NotifyDrained bool
	Timeout       uint8 // The ACK timeout is 4.096 us times 2 to this power; 0 is none.
	RetryCount    uint8
	RNRRetry      uint8 // 7 is unlimited.
	MinRNRTimer   uint8
	MaxReads      uint8 // READs and atomics that this QP may have outstanding.
	MaxPeerReads  uint8 // The same for the peer.
	Access        ib.Access
	MTU           ib.MTU
	DestQP        ib.QPN
	SendPSN       ib.PSN
	RecvPSN       ib.PSN
	QKey          ib.QKey
}

// A rule says which attributes a change of state must and may set.
type rule struct{ required, optional ib.AttrMask }

const (
	portAttrs   = ib.AttrPKeyIndex | ib.AttrPort
	pathAttrs   = ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN
	retryAttrs  = ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	targetAttrs = ib.AttrMaxPeerReads | ib.AttrMinRNRTimer
	liveAttrs   = ib.AttrCurrentState | ib.AttrAccess | ib.AttrMigrationState
	pausedAttrs = ib.AttrPath | ib.AttrAccess | ib.AttrPKeyIndex | ib.AttrMigrationState
)

// rules holds, for each type of QP, the rules of the steps to INIT, RTR and RTS, and what may
// change in SQD.
var rules = map[ib.QPType]struct {
	init, rtr, rts rule
	paused         ib.AttrMask
}{
	ib.RC: {
		init:   rule{required: portAttrs | ib.AttrAccess},
		rtr:    rule{pathAttrs | targetAttrs, ib.AttrAccess | ib.AttrPKeyIndex},
		rts:    rule{ib.AttrSendPSN | retryAttrs, liveAttrs | ib.AttrMinRNRTimer},
		paused: pausedAttrs | ib.AttrPort | retryAttrs | targetAttrs,
	},
	ib.XRCInitiator: {
		init:   rule{required: portAttrs | ib.AttrAccess},
		rtr:    rule{pathAttrs, ib.AttrAccess | ib.AttrPKeyIndex},
		rts:    rule{ib.AttrSendPSN | retryAttrs, liveAttrs},
		paused: pausedAttrs | ib.AttrPort | retryAttrs,
	},
	ib.XRCTarget: {
		init:   rule{required: portAttrs | ib.AttrAccess},
		rtr:    rule{pathAttrs | targetAttrs, ib.AttrAccess | ib.AttrPKeyIndex},
		rts:    rule{ib.AttrSendPSN | ib.AttrTimeout, liveAttrs | ib.AttrMinRNRTimer},
		paused: pausedAttrs | ib.AttrPort | ib.AttrTimeout | targetAttrs,
	},
	ib.UC: {
		init:   rule{required: portAttrs | ib.AttrAccess},
		rtr:    rule{pathAttrs, ib.AttrAccess | ib.AttrPKeyIndex},
		rts:    rule{ib.AttrSendPSN, liveAttrs},
		paused: pausedAttrs,
	},
	ib.UD: {
		init:   rule{required: portAttrs | ib.AttrQKey},
		rtr:    rule{optional: ib.AttrPKeyIndex | ib.AttrQKey},
		rts:    rule{ib.AttrSendPSN, ib.AttrCurrentState | ib.AttrQKey},
		paused: ib.AttrPKeyIndex | ib.AttrQKey,
	},
}

// ruleFor returns the rule of a transition, if the transition exists.
func ruleFor(t ib.QPType, from, to ib.QPState) (rule, bool) {
	type step struct{ from, to ib.QPState }
	r := rules[t]
	switch (step{from, to}) {
	case step{ib.StateReset, ib.StateInit}:
		return r.init, true
	case step{ib.StateInit, ib.StateInit}:
		return rule{optional: r.init.required}, true
	case step{ib.StateInit, ib.StateRTR}:
		return r.rtr, true
	case step{ib.StateRTR, ib.StateRTS}:
		return r.rts, true
	case step{ib.StateRTS, ib.StateRTS}, step{ib.StateSQD, ib.StateRTS}:
		return rule{optional: r.rts.optional}, true
	case step{ib.StateSQE, ib.StateRTS}:
		return rule{optional: r.rts.optional &^ ib.AttrMigrationState}, true
	case step{ib.StateRTS, ib.StateSQD}:
		return rule{optional: ib.AttrNotifyDrained}, true
	case step{ib.StateSQD, ib.StateSQD}:
		return rule{optional: r.paused}, true
	}
	return rule{}, to == ib.StateReset || to == ib.StateError && from != ib.StateReset
}

// Check returns the error that Modify would return.
func (qp *QP) Check(a *Attr, mask ib.AttrMask) error {
	from, to := qp.attr.State, qp.target(a, mask)
	r, ok := ruleFor(qp.cfg.Type, from, to)
	if !ok {
		return fmt.Errorf("qp_state cannot go from %v to %v; the order is RESET, INIT, RTR, RTS", from, to)
	}
	if missing := r.required &^ mask; missing != 0 {
		return fmt.Errorf("%v to %v on %v needs %v; add it", from, to, qp.cfg.Type, missing)
	}
	if extra := mask &^ (r.required | r.optional | ib.AttrState); extra != 0 {
		return fmt.Errorf("%v to %v on %v cannot set %v; leave it out", from, to, qp.cfg.Type, extra)
	}
	if mask&ib.AttrCurrentState != 0 && a.CurrentState != from {
		return fmt.Errorf("%v is %v, but the QP is in %v", ib.AttrCurrentState, a.CurrentState, from)
	}
	if mask&ib.AttrMTU != 0 && !a.MTU.Valid() {
		return fmt.Errorf("%v is %d; use 256, 512, 1024, 2048 or 4096", ib.AttrMTU, a.MTU)
	}
	if mask&ib.AttrMaxPeerReads != 0 && a.MaxPeerReads != qp.attr.MaxPeerReads && qp.rsp.replies.pending() {
		return fmt.Errorf("%v cannot change while READs are being answered; try again", ib.AttrMaxPeerReads)
	}
	return checkRanges(a, mask)
}

func checkRanges(a *Attr, mask ib.AttrMask) error {
	for _, c := range []struct {
		attr         ib.AttrMask
		value, limit uint32
	}{
		{ib.AttrTimeout, uint32(a.Timeout), 31},
		{ib.AttrRetryCount, uint32(a.RetryCount), 7},
		{ib.AttrRNRRetry, uint32(a.RNRRetry), 7},
		{ib.AttrMinRNRTimer, uint32(a.MinRNRTimer), 31},
		{ib.AttrMaxReads, uint32(a.MaxReads), MaxReads},
		{ib.AttrMaxPeerReads, uint32(a.MaxPeerReads), MaxReads},
		{ib.AttrDestQPN, uint32(a.DestQP), ib.Mask24},
	} {
		if mask&c.attr != 0 && c.value > c.limit {
			return fmt.Errorf("%v is %d; use at most %d", c.attr, c.value, c.limit)
		}
	}
	return nil
}

func (qp *QP) target(a *Attr, mask ib.AttrMask) ib.QPState {
	if mask&ib.AttrState != 0 {
		return a.State
	}
	return qp.attr.State
}

// Modify sets the attributes that mask names, the state among them. On an error, which names the
// attribute at fault, nothing changes. PSNs are cut to 24 bits, as Linux does.
func (qp *QP) Modify(a *Attr, mask ib.AttrMask) error {
	if err := qp.Check(a, mask); err != nil {
		return err
	}
	qp.apply(a, mask)
	switch to := qp.target(a, mask); to {
	case ib.StateReset:
		qp.reset()
		qp.setState(to)
	case qp.attr.State:
	case ib.StateError:
		qp.enterError(ib.CauseRequested)
		qp.flushAll()
	default:
		qp.attr.NotifyDrained = mask&ib.AttrNotifyDrained != 0 && a.NotifyDrained
		qp.req.draining = to == ib.StateSQD
		qp.setState(to)
		qp.req.noteDrained()
	}
	return nil
}

func (qp *QP) apply(a *Attr, mask ib.AttrMask) {
	set(&qp.attr.Access, a.Access, mask&ib.AttrAccess)
	set(&qp.attr.QKey, a.QKey, mask&ib.AttrQKey)
	set(&qp.attr.DestQP, a.DestQP, mask&ib.AttrDestQPN)
	set(&qp.attr.Timeout, a.Timeout, mask&ib.AttrTimeout)
	set(&qp.attr.MinRNRTimer, a.MinRNRTimer, mask&ib.AttrMinRNRTimer)
	set(&qp.attr.MaxReads, a.MaxReads, mask&ib.AttrMaxReads)
	set(&qp.attr.RetryCount, a.RetryCount, mask&ib.AttrRetryCount)
	set(&qp.req.retries, a.RetryCount, mask&ib.AttrRetryCount)
	set(&qp.attr.RNRRetry, a.RNRRetry, mask&ib.AttrRNRRetry)
	set(&qp.req.rnrRetries, a.RNRRetry, mask&ib.AttrRNRRetry)
	set(&qp.rsp.expected, seq(a.RecvPSN&ib.Mask24), mask&ib.AttrRecvPSN)
	if mask&ib.AttrMTU != 0 {
		qp.setMTU(a.MTU)
	}
	if mask&ib.AttrSendPSN != 0 {
		qp.req.startAt(seq(a.SendPSN & ib.Mask24))
	}
	if mask&ib.AttrMaxPeerReads != 0 {
		qp.attr.MaxPeerReads = a.MaxPeerReads
		qp.rsp.replies.setDepth(int(a.MaxPeerReads))
	}
}

func set[T ~uint8 | ~uint32 | ~int64](attr *T, value T, named ib.AttrMask) {
	if named != 0 {
		*attr = value
	}
}
