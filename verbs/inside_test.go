package verbs

// These let the tests wait for a state, where they would otherwise have to guess at a time.

// IsArmed reports whether a waiter has asked for an event that has not come yet.
func (cq *CQ) IsArmed() bool {
	cq.mu.Lock()
	defer cq.mu.Unlock()
	return cq.ring.Armed.Load() != 0
}

// IsParked reports whether the first worker has stopped watching the client's doorbell.
func (d *Device) IsParked() bool { return d.bells.bells[0].Parked.Load() != 0 }

// IsAsleep reports whether the first worker sleeps.
func (d *Device) IsAsleep() bool { return d.bells.status[0].Asleep.Load() != 0 }

// Stall holds the lock of the send queue as a PostSend does, until resume rings the doorbell.
func (qp *QP) Stall() (resume func()) {
	qp.send.mu.Lock()
	return func() {
		qp.dev.ring(qp.worker, qp.doorbell)
		qp.send.mu.Unlock()
	}
}

// OverwriteTail changes the device's index, as a stray pointer might.
func (cq *CQ) OverwriteTail(tail uint32) { cq.ring.Tail.Store(tail) }

// OverwriteRecvHead changes the device's index, as a stray pointer might.
func (qp *QP) OverwriteRecvHead(head uint32) { qp.recv.ring.Head.Store(head) }
