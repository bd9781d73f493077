package cm

import (
	"cmp"
	"encoding/binary"
	"math"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
)

// Reject refuses the peer's request or response. A reason of 0 is the application's own.
func (id *ID) Reject(now transport.Time, why uint32, p *abi.CMParams) error {
	limit := abi.CMRejectData
	switch {
	case why > math.MaxUint16:
		return abi.Refuse(syscall.EINVAL, "%d is no reason for a rejection; use %d", why, reasonApplication)
	case id.state == stateSIDRReceived:
		limit = abi.CMLookupAnswerData
	case id.state != stateREQReceived && id.state != stateREPReceived:
		return id.outOfTurn("reject")
	}
	data, err := checkParams(p, limit)
	if err == nil {
		id.reject(now, cmp.Or(reason(why), reasonApplication), data)
	}
	return err
}

func (id *ID) reject(now transport.Time, why reason, data []byte) {
	id.manager.counters[countSentRejects]++
	rej := id.message(kindREJ)
	rej.reason = why
	copy(rej.data[:], data)
	switch id.state {
	case stateSIDRReceived:
		rej = id.sidrReply(sidrRejected, data)
	case stateREQReceived:
		rej.about = aboutREQ
	case stateREPReceived:
		rej.about = aboutREP
	default:
		rej.about = aboutOther
	}
	if why == reasonTimeout { // The peer's ID may be unknown, so the peer looks for ours under our GUID.
		binary.BigEndian.PutUint64(rej.info[:], id.manager.guid)
		rej.infoLength = 8
	}
	id.conclude(now, stateFailed, rej.encode())
}

// refuseMessage rejects a request or a REP that no ID is there for.
func (m *Manager) refuseMessage(path Path, msg *message, why reason) {
	m.counters[countSentRejects]++
	answer := message{kind: kindREJ, transaction: msg.transaction, localID: msg.remoteID, remoteID: msg.localID, reason: why}
	switch msg.kind {
	case kindSIDRRequest:
		answer = message{kind: kindSIDRReply, transaction: msg.transaction, localID: msg.localID, service: msg.service, status: sidrStatusOf(why)}
	case kindREP:
		answer.about = aboutREP
	default:
	}
	m.host.Send(path, answer.encode())
}

func sidrStatusOf(why reason) sidrStatus {
	switch why {
	case reasonNoListener, reasonTransport:
		return sidrNoListener
	default:
		return sidrRejected
	}
}

func (m *Manager) handleREJ(now transport.Time, path Path, rej *message) {
	id := m.find(path, rej)
	if rej.remoteID == 0 { // The peer has given up before it heard from us.
		id = m.byRemote[remoteID{peer: path.Remote, id: rej.localID}]
	}
	if id == nil {
		m.counters[dropUnexpected]++
		return
	}
	switch id.state {
	case stateREQSent, stateREQReceived, stateREPSent, stateREPReceived:
		m.counters[countReceivedRejects]++
		if id.state == stateREQSent && rej.reason == reasonNoListener && id.noListenerRetries > 0 && id.retriesLeft > 0 {
			id.noListenerRetries--
			id.startTimer(now.Add(noListenerDelay))
			return
		}
		if id.state == stateREQSent && rej.reason == reasonBadMTU && ((id.mtu / 2).Valid() || rej.transaction != id.transaction) {
			id.askWithSmallerMTU(now, rej)
			return
		}
		id.conclude(now, stateFailed, nil)
		id.report(abi.CMEvent{Type: abi.CMRejected, Status: int32(rej.reason), Params: rej.params(rej.data[:abi.CMRejectData])})
	case stateEstablished, stateDREQSent:
		m.counters[countReceivedRejects]++
		id.enterTimewait(now, 0)
	default:
		m.counters[countDuplicates]++
	}
}

// endStale reports whether a new REQ or REP names a QP that is in a connection already. The peer
// has then forgotten that connection, so it is ended.
func (m *Manager) endStale(now transport.Time, path Path, msg *message) bool {
	old := m.byQP[remoteQP{path.Remote, msg.guid, msg.qpn}]
	if old == nil {
		return false
	}
	switch m.counters[countStale]++; old.state {
	case stateREPSent, stateEstablished:
		old.sendDREQ(now)
	default:
		old.reject(now, reasonStale, nil)
		old.report(abi.CMEvent{Type: abi.CMRejected, Status: int32(reasonStale)})
	}
	return true
}
