package sim

import (
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// DefaultAttr returns attributes that allow everything and retry as often as can be.
func DefaultAttr() transport.Attr {
	return transport.Attr{
		State: ib.StateRTS, MTU: 1024, Access: ib.AccessRemote, MaxReads: 16, MaxPeerReads: 16,
		Timeout: 10, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 12,
	}
}

// Mirror returns the attributes for the peer of the QP that has the attributes a and the number n.
func Mirror(a transport.Attr, n ib.QPN) transport.Attr {
	a.DestQP, a.SendPSN, a.RecvPSN = n, a.RecvPSN, a.SendPSN
	a.MaxReads, a.MaxPeerReads = a.MaxPeerReads, a.MaxReads
	return a
}

// Start takes a QP step by step from a state up to a.State, which is at most RTS. It calls modify with
// the attributes that each step requires.
func Start(t ib.QPType, from ib.QPState, a transport.Attr, modify func(*transport.Attr, ib.AttrMask) error) error {
	goal := a.State
	for a.State = from + 1; a.State <= goal; a.State++ {
		if err := modify(&a, ib.AttrState|required(t, a.State)); err != nil {
			return err
		}
	}
	return nil
}

func required(t ib.QPType, to ib.QPState) ib.AttrMask {
	const (
		port      = ib.AttrPKeyIndex | ib.AttrPort
		path      = ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN
		responder = ib.AttrMaxPeerReads | ib.AttrMinRNRTimer
		requester = ib.AttrSendPSN | ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	)
	return map[ib.QPType][3]ib.AttrMask{
		ib.RC:           {port | ib.AttrAccess, path | responder, requester},
		ib.XRCInitiator: {port | ib.AttrAccess, path, requester},
		ib.XRCTarget:    {port | ib.AttrAccess, path | responder, ib.AttrSendPSN | ib.AttrTimeout},
		ib.UC:           {port | ib.AttrAccess, path, ib.AttrSendPSN},
		ib.UD:           {port | ib.AttrQKey, 0, ib.AttrSendPSN},
	}[t][to-ib.StateInit]
}
