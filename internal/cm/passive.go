package cm

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// Listen starts taking requests, or changes the backlog.
func (id *ID) Listen(backlog uint32) error {
	if id.Fresh() {
		if err := id.Bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			return err
		}
	}
	if id.state != stateIdle && id.state != stateListening {
		return id.wrongState("listen")
	}
	if err := id.checkShare(id.local.Addr(), id.port(), false); err != nil {
		return err
	}
	if id.state == stateIdle {
		id.state, id.reuse, id.requests = stateListening, false, map[commID]*ID{}
	}
	id.backlog = int(min(cmp.Or(backlog, abi.CMMaxBacklog), abi.CMMaxBacklog))
	return nil
}

// handleRequest takes a REQ or a SIDR_REQ. One that is refused here leaves nothing behind.
func (m *Manager) handleRequest(now transport.Time, path Path, req *message) {
	if id := m.byRemote[remoteID{path.Remote, req.localID, req.kind == kindSIDRRequest}]; id != nil {
		m.counters[countDuplicates]++
		id.answerDuplicate(req)
		return
	}
	listener, why := m.admit(now, path, req)
	if listener == nil {
		m.refuseMessage(path, req, why)
		return
	}
	if len(listener.requests) >= listener.backlog { // As on Linux it gets no answer, so the peer asks again.
		m.counters[countBacklogFull]++
		return
	}
	id := listener.newRequest(path, req)
	size := abi.CMLookupData
	if req.kind == kindREQ {
		id.takeREQ(req)
		size = abi.CMConnectData
	}
	listener.report(abi.CMEvent{Type: abi.CMConnectRequest, Request: uint32(id.localID), Params: req.params(req.data[ipHeaderSize:][:size])})
}

// admit returns the listener that takes a new request, or else why none does.
func (m *Manager) admit(now transport.Time, path Path, req *message) (*ID, reason) {
	p, ok := req.port()
	if !ok || m.ports[p] == nil {
		return nil, reasonNoListener
	}
	// Only the device itself may connect under other names than its GIDs, such as 127.0.0.2.
	from, to, ok := req.addresses()
	if !ok || (Path{to.Addr(), from.Addr()}) != path && !m.host.IsLocal(path.Remote) {
		return nil, reasonApplication
	}
	listener, t := m.listenerFor(p, to.Addr()), req.passiveType()
	switch connected := req.kind == kindREQ; {
	case listener == nil:
		return nil, reasonNoListener
	case t == 0 || listener.typ != 0 && listener.typ != t:
		return nil, reasonTransport
	case connected && (Path{req.path.remoteGID, req.path.localGID}) != path:
		return nil, reasonBadGID
	case connected && (!req.mtu().Valid() || req.mtu() > m.host.MTU(path)):
		return nil, reasonBadMTU
	case connected && m.endStale(now, path, req):
		return nil, reasonStale
	}
	return listener, 0
}

// newRequest adds the passive end of a request to a listener's backlog.
func (id *ID) newRequest(path Path, req *message) *ID {
	m := id.manager
	r := m.newID(id.space, req.passiveType())
	r.remote, r.local, _ = req.addresses() // They have been checked.
	r.state, r.path, r.mtu, r.remoteID, r.transaction = stateSIDRReceived, path, req.mtu(), req.localID, req.transaction
	r.trafficClass, r.ackTimeout, r.ownTimeout = id.trafficClass, id.ackTimeout, id.ownTimeout
	if req.kind != kindREQ {
		r.mtu = m.host.MTU(path)
	}
	m.track(r)
	m.byRemote[r.remoteName()], id.requests[r.localID] = r, r
	return r
}

func (id *ID) takeREQ(req *message) {
	id.learn(req)
	id.state, id.mtu, id.retryCount = stateREQReceived, req.mtu(), req.retryCount
	id.flowLabel, id.serviceLevel = req.path.flowLabel, req.path.serviceLevel
	id.trafficClass = cmp.Or(id.trafficClass, req.path.trafficClass)
	id.patience, id.maxRetries = req.localTimeout, req.maxRetries
	if !id.ownTimeout {
		id.ackTimeout = req.path.ackTimeout
	}
}

func (id *ID) answerDuplicate(req *message) {
	switch id.state {
	case stateREQReceived:
		id.stall(aboutREQ)
	case stateREPSent, stateAnswered, stateFailed:
		id.repeat()
	case stateDREQSent, stateTimewait:
		if !id.confirmed { // The REP was lost, and is no longer true.
			id.manager.refuseMessage(id.path, req, reasonApplication)
		}
	default:
	}
}

// Take removes a request from a listener's backlog, and returns its ID.
func (id *ID) Take(now transport.Time, request uint32, observe func(abi.CMEvent)) (*ID, error) {
	r := id.requests[commID(request)]
	if r == nil {
		return nil, errAborted
	}
	delete(id.requests, commID(request))
	if r.state != stateREQReceived && r.state != stateSIDRReceived {
		r.Close(now)
		return nil, errAborted
	}
	r.observe = observe
	return r, nil
}

func (id *ID) rejectRequests(now transport.Time) {
	for _, request := range slices.Sorted(maps.Keys(id.requests)) {
		id.requests[request].Close(now)
	}
	id.requests = nil
}

// Accept answers a request with the client's QP, which must be ready to receive.
func (id *ID) Accept(now transport.Time, p *abi.CMParams) error {
	if id.state == stateSIDRReceived {
		return id.acceptSIDR(now, p)
	}
	if id.state != stateREQReceived {
		return id.outOfTurn("accept")
	}
	data, err := checkParams(p, abi.CMAcceptData)
	if err != nil {
		return err
	}
	rep := id.offer(kindREP, p)
	rep.ackDelay = targetACKDelay
	copy(rep.data[:], data)
	if id.typ == ib.XRCTarget {
		rep.qpn, rep.eecn, rep.srq, rep.initiatorDepth = 0, p.QPN, true, 0
	}
	id.ask(now, stateREPSent, rep)
	return nil
}

func (id *ID) acceptSIDR(now transport.Time, p *abi.CMParams) error {
	data, err := checkParams(p, abi.CMLookupAnswerData)
	if err != nil {
		return err
	}
	id.qkey = cmp.Or(p.QKey, id.qkey)
	reply := id.sidrReply(sidrSuccess, data)
	reply.qpn, reply.qkey = p.QPN, id.qkey
	id.conclude(now, stateAnswered, reply.encode())
	return nil
}

func (id *ID) sidrReply(status sidrStatus, data []byte) message {
	reply := message{
		kind: kindSIDRReply, transaction: id.transaction, localID: id.remoteID, status: status,
		service: uint64(id.space)<<16 | uint64(id.local.Port()),
	}
	copy(reply.data[:], data)
	return reply
}

func (m *Manager) handleRTU(path Path, rtu *message) {
	switch id := m.find(path, rtu); {
	case id != nil && id.state == stateREPSent:
		id.confirm()
	case id != nil && id.state == stateFailed:
		id.repeat() // The peer has missed the REJ.
	case id != nil && id.confirmed:
		m.counters[countDuplicates]++
	default:
		m.counters[dropUnexpected]++
	}
}

// Notify takes data on the QP as proof that the peer is connected.
func (id *ID) Notify() error {
	switch id.state {
	case stateREPSent:
		id.confirm()
		return nil
	case stateEstablished:
		return abi.Refuse(syscall.EISCONN, "the connection is established already; nothing needs doing")
	default:
		return id.wrongState("report data")
	}
}

func (id *ID) confirm() {
	id.manager.counters[countEstablished]++
	id.stopTimer()
	id.state, id.confirmed, id.last = stateEstablished, true, nil
	id.report(abi.CMEvent{Type: abi.CMEstablished})
}
