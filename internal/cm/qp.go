package cm

import (
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// minRNRTimer is 0.64 ms. Linux has the peer wait a thousand times as long for a late receive.
const minRNRTimer = 12

// QPAttr returns what takes the ID's QP to a state, all but the index of the source GID.
func (id *ID) QPAttr(to ib.QPState) (abi.QPAttr, ib.AttrMask, error) {
	a := abi.QPAttr{State: to, Port: 1}
	mask := ib.AttrState
	switch {
	case to != ib.StateInit && to != ib.StateRTR && to != ib.StateRTS:
		return a, 0, abi.Refuse(syscall.EINVAL, "the connection manager has no attributes for %v; ask for INIT, RTR or RTS", to)
	case id.typ == ib.UD:
		mask |= id.datagramAttr(&a)
	case to == ib.StateInit:
		mask |= id.initAttr(&a)
	case !id.negotiated:
		return a, 0, id.wrongState("give the attributes of " + to.String())
	case to == ib.StateRTR:
		mask |= id.receiveAttr(&a)
	default:
		mask |= id.sendAttr(&a)
	}
	return a, mask, nil
}

func (id *ID) datagramAttr(a *abi.QPAttr) ib.AttrMask {
	switch a.State {
	case ib.StateInit:
		a.QKey = id.qkey
		return ib.AttrPort | ib.AttrPKeyIndex | ib.AttrQKey
	case ib.StateRTS:
		a.SendPSN = id.recvPSN
		return ib.AttrSendPSN
	default:
		return 0
	}
}

func (id *ID) initAttr(a *abi.QPAttr) ib.AttrMask {
	switch {
	case id.negotiated && id.maxPeerReads > 0:
		a.Access = ib.AccessRemote
	case id.negotiated:
		a.Access = ib.AccessRemoteWrite
	}
	return ib.AttrPort | ib.AttrPKeyIndex | ib.AttrAccess
}

func (id *ID) receiveAttr(a *abi.QPAttr) ib.AttrMask {
	a.Path, a.MTU, a.DestQP, a.RecvPSN = id.Info().Path, id.mtu, id.remoteQP.qpn, id.recvPSN
	mask := ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN
	if id.typ == ib.RC || id.typ == ib.XRCTarget {
		a.MaxPeerReads, a.MinRNRTimer = id.maxPeerReads, minRNRTimer
		mask |= ib.AttrMaxPeerReads | ib.AttrMinRNRTimer
	}
	return mask
}

func (id *ID) sendAttr(a *abi.QPAttr) ib.AttrMask {
	a.SendPSN = id.sendPSN
	mask := ib.AttrSendPSN
	if id.typ != ib.UC {
		a.Timeout = uint8(id.ackTimeout)
		mask |= ib.AttrTimeout
	}
	if id.typ == ib.RC || id.typ == ib.XRCInitiator {
		a.RetryCount, a.RNRRetry, a.MaxReads = id.retryCount, id.rnrRetry, id.maxReads
		mask |= ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	}
	return mask
}
