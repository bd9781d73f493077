package transport

// Stalled reports whether the requester waits out an RNR NAK, or has had no answer for so long that
// its packets are taken to be lost.
func (qp *QP) Stalled() bool { return qp.req.rnrWait || qp.req.unanswered() }
