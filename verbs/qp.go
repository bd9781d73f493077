package verbs

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// QPConfig describes a queue pair. Only the CQ has no default.
type QPConfig struct {
	Type   QPType // RC if it is 0.
	SendCQ *CQ
	RecvCQ *CQ  // SendCQ if it is nil.
	SRQ    *SRQ // If set, receives come from there, and the QP has no queue of its own for them.

	SendDepth, RecvDepth int // Requests outstanding; 128 if 0. Rounded up to a power of two.
	SendSGE, RecvSGE     int // Elements in one request; 1 if 0.
	MaxInline            int // Bytes in SendWR.Inline; 64 if 0.

	SignalAll bool // Every send request makes a completion, not only those with SendSignaled.
	QKey      QKey // What datagrams to a UD QP must carry.
}

// A QP is a queue pair.
type QP struct {
	ref
	number   QPN
	config   QPConfig
	firstPSN PSN
	worker   int
	doorbell uint32

	mapping    []byte
	send, recv workQueue
	copier     sendCopier

	zone atomic.Pointer[string] // That of its path's addresses, which the device does not keep.

	connMu sync.Mutex
	conn   *Conn // Set from Dial or Accept until that connection ends.
}

// CreateQP makes a queue pair that is ready for receives to be posted. A connected type is in
// INIT, allows the peer whatever a region's own rights allow, and waits for [QP.Connect]. A UD
// QP is in RTS.
func (pd *PD) CreateQP(c QPConfig) (*QP, error) {
	d := pd.dev
	c.Type, c.RecvCQ = cmp.Or(c.Type, RC), cmp.Or(c.RecvCQ, c.SendCQ)
	c.SendSGE, c.RecvSGE, c.MaxInline = cmp.Or(c.SendSGE, 1), cmp.Or(c.RecvSGE, 1), cmp.Or(c.MaxInline, 64)
	switch {
	case c.Type == XRCTarget:
		return nil, d.wrap("create QP", invalid("an XRC target belongs to a domain; use XRCD.CreateQP"))
	case c.SendCQ == nil:
		return nil, d.wrap("create QP", invalid("SendCQ is nil; set it to a CQ"))
	}
	request := abi.QPRequest{
		PD: pd.handle, SendCQ: c.SendCQ.on(d), RecvCQ: c.RecvCQ.on(d), Type: c.Type, SignalAll: c.SignalAll,
		SendDepth: count(cmp.Or(c.SendDepth, 128)), RecvDepth: count(cmp.Or(c.RecvDepth, 128)),
		SendSGE: count(c.SendSGE), RecvSGE: count(c.RecvSGE), Inline: count(c.MaxInline),
	}
	if c.SRQ != nil {
		request.SRQ = c.SRQ.on(d)
	}
	return d.createQP(request, c)
}

func (d *Device) createQP(request abi.QPRequest, c QPConfig) (*QP, error) {
	reply, fds, err := abi.CreateQP.Exchange(d.conn, request)
	c.SendDepth, c.RecvDepth = int(reply.Send.Slots), int(reply.Recv.Slots)
	qp := &QP{
		ref: ref{dev: d, handle: reply.Handle}, number: reply.QPN, config: c, firstPSN: PSN(rand.Uint32() & ib.Mask24),
		worker: int(reply.Worker), doorbell: reply.Doorbell,
	}
	if qp.mapping, err = d.mapQueue(reply.Handle, fds, max(reply.Send.End(), reply.Recv.End()), err); err != nil {
		return nil, d.wrap("create QP", err)
	}
	qp.send.init(reply.Send, qp.mapping, c.SendSGE)
	qp.recv.init(reply.Recv, qp.mapping, c.RecvSGE)
	if _, err := adopt(d, reply.Handle, qp); err != nil {
		return nil, err
	}
	if err := qp.start(); err != nil {
		_ = qp.Close() // The first error is the one to report.
		return nil, err
	}
	return qp, nil
}

// start takes a QP from RESET as far as it can go without a peer.
func (qp *QP) start() error {
	if qp.config.Type != UD {
		return qp.Modify(QPAttr{State: StateInit, Access: AccessRemote}, AttrState|AttrAccess)
	}
	if err := qp.Modify(QPAttr{State: StateInit, QKey: qp.config.QKey}, AttrState|AttrQKey); err != nil {
		return err
	}
	if err := qp.Modify(QPAttr{State: StateRTR}, AttrState); err != nil {
		return err
	}
	return qp.Modify(QPAttr{State: StateRTS, SendPSN: qp.firstPSN}, AttrState|AttrSendPSN)
}

// QPN returns the QP's number.
func (qp *QP) QPN() QPN { return qp.number }

// Config returns what the QP was made with, with the defaults and the true depths filled in.
func (qp *QP) Config() QPConfig { return qp.config }

// Close destroys the QP. Its outstanding requests make no completions; to get them flushed, move
// it to StateError first. Its [Conn], if it has one, ends.
func (qp *QP) Close() error {
	return qp.stop(func() error { return qp.destroy("close QP") })
}

func (qp *QP) free() {
	qp.recv.close()
	qp.send.close()
	qp.releaseLane()
	abi.Unmap(qp.mapping)
}
