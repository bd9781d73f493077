package cm

import (
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
)

// Disconnect ends a connection, or acknowledges that it has ended.
func (id *ID) Disconnect(now transport.Time) error {
	switch id.state {
	case stateREPSent, stateEstablished:
		id.sendDREQ(now)
	case stateDisconnected:
		if !id.disconnectCalled {
			id.report(abi.CMEvent{Type: abi.CMTimewaitExit})
		}
	case stateDREQSent, stateTimewait, stateFailed:
	default:
		return id.wrongState("disconnect")
	}
	id.disconnectCalled = true
	return nil
}

// sendDREQ also takes back a REP. Linux sends a REJ for that, but a REJ is not repeated, and its
// loss would leave the peer connected for good.
func (id *ID) sendDREQ(now transport.Time) {
	id.releaseQP()
	dreq := id.message(kindDREQ)
	dreq.transaction, dreq.qpn = id.manager.random.Uint64(), id.remoteQP.qpn
	id.ask(now, stateDREQSent, dreq)
}

// handleDREQ answers at once, where Linux waits for the client: the peer must not depend on it.
// A connection that is unknown gets its answer too, since the first may have been lost.
func (m *Manager) handleDREQ(now transport.Time, path Path, dreq *message) {
	id := m.find(path, dreq)
	if id != nil && dreq.qpn != id.localQPN {
		m.counters[dropUnexpected]++
		return
	}
	m.host.Send(path, message{kind: kindDREP, transaction: dreq.transaction, localID: dreq.remoteID, remoteID: dreq.localID}.encode())
	if id == nil {
		m.counters[countDuplicates]++
		return
	}
	switch id.state {
	case stateREQSent: // It has overtaken the REP that it takes back.
		id.conclude(now, stateFailed, nil)
		id.report(abi.CMEvent{Type: abi.CMRejected, Status: int32(reasonApplication)})
	case stateREPSent: // The RTU was lost, and data may have arrived.
		id.confirm()
		id.enterTimewait(now, 0)
	case stateREPReceived, stateEstablished, stateDREQSent:
		id.enterTimewait(now, 0)
	default:
		m.counters[countDuplicates]++
	}
}

func (m *Manager) handleDREP(now transport.Time, path Path, drep *message) {
	if id := m.find(path, drep); id != nil && id.state == stateDREQSent {
		id.enterTimewait(now, 0)
	} else {
		m.counters[countDuplicates]++
	}
}

// enterTimewait ends a connection, and waits for its packets to leave the network.
func (id *ID) enterTimewait(now transport.Time, status int32) {
	id.state, id.last = stateTimewait, nil
	id.releaseQP()
	id.startTimer(now.Add(id.ackTimeout.duration()))
	id.report(abi.CMEvent{Type: abi.CMDisconnected, Status: status})
}

func (id *ID) leaveTimewait() {
	id.state = stateDisconnected
	id.manager.forget(id)
	if id.disconnectCalled {
		id.report(abi.CMEvent{Type: abi.CMTimewaitExit})
	}
}
