package cm

import (
	"errors"
	"math/bits"
	"net/netip"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// What a REQ says of a path on RoCE.
const (
	permissiveLID = 0xffff
	defaultPKey   = 0xffff
	hopLimit      = 64
	rate10Gbps    = 3
)

// ResolveAddr notes where a bound ID will connect to. The host finds the way there, and then calls
// Resolved.
func (id *ID) ResolveAddr(dest netip.AddrPort) error {
	if id.state != stateIdle || !id.bound {
		return id.wrongState("resolve an address")
	}
	id.state, id.remote = stateResolving, dest
	return nil
}

// Resolved ends ResolveAddr. An ID that is bound to a wildcard gets the address source.
func (id *ID) Resolved(source netip.Addr, path Path, err error) {
	if err != nil {
		errno := syscall.EHOSTUNREACH
		errors.As(err, &errno)
		e := abi.CMEvent{Type: abi.CMAddrError, Status: -int32(errno)}
		copy(e.Params.Data[:], err.Error())
		id.state, id.remote = stateIdle, netip.AddrPort{}
		id.report(e)
		return
	}
	id.state, id.path = stateAddrResolved, path
	if id.local.Addr().IsUnspecified() {
		id.local = netip.AddrPortFrom(source, id.local.Port())
	}
	id.report(abi.CMEvent{Type: abi.CMAddrResolved})
}

// ResolveRoute fixes the path's properties.
func (id *ID) ResolveRoute() error {
	if id.state != stateAddrResolved {
		return id.wrongState("resolve the route")
	}
	id.state, id.mtu, id.flowLabel = stateRouteResolved, id.manager.host.MTU(id.path), 1+id.manager.random.Uint32N(1<<20-1)
	id.report(abi.CMEvent{Type: abi.CMRouteResolved})
	return nil
}

// Connect asks the peer for a connection, or on UD for its QP.
func (id *ID) Connect(now transport.Time, p *abi.CMParams) error {
	limit := abi.CMConnectData
	switch {
	case id.state != stateRouteResolved:
		return id.wrongState("connect")
	case id.typ == 0 || id.typ == ib.XRCTarget:
		return abi.Refuse(syscall.EINVAL, "an ID of type %v cannot connect; use RC, UC, UD or an XRC initiator", id.typ)
	case id.path.Remote.IsMulticast():
		return abi.Refuse(syscall.EINVAL, "%v is a multicast group; join it instead", id.path.Remote)
	case id.typ == ib.UD:
		limit = abi.CMLookupData
	}
	data, err := checkParams(p, limit)
	if err != nil {
		return err
	}
	id.manager.track(id)
	id.transaction = id.manager.random.Uint64()
	next, msg := stateSIDRSent, id.message(kindSIDRRequest)
	if id.typ != ib.UD {
		next, msg = stateREQSent, id.request(p)
	}
	msg.pkey = defaultPKey
	msg.putAddresses(id.space, id.local, id.remote, data)
	id.ask(now, next, msg)
	return nil
}

func (id *ID) request(p *abi.CMParams) message {
	req := id.offer(kindREQ, p)
	id.retryCount = min(p.RetryCount, 7)
	req.retryCount, req.mtuCode = id.retryCount, mtuCode(id.mtu)
	req.remoteTimeout, req.localTimeout, req.maxRetries = responseTimeout, responseTimeout, maxRetries
	req.path = pathRecord{
		localLID: permissiveLID, remoteLID: permissiveLID, localGID: id.path.Local, remoteGID: id.path.Remote,
		flowLabel: id.flowLabel, rate: rate10Gbps, trafficClass: id.trafficClass, hopLimit: hopLimit, ackTimeout: id.ackTimeout,
	}
	switch id.typ {
	case ib.UC:
		req.transport = transportUC
	case ib.XRCInitiator:
		req.transport, req.extendedTransport, req.responderResources = transportExtended, extendedXRC, 0
	default:
	}
	return req
}

func mtuCode(m ib.MTU) uint8 { return uint8(bits.TrailingZeros32(uint32(m / 128))) }

// askWithSmallerMTU follows a REJ of a REQ's path MTU. One of an earlier REQ has another transaction.
func (id *ID) askWithSmallerMTU(now transport.Time, rej *message) {
	if rej.transaction != id.transaction {
		return
	}
	req, _ := decode(id.last) // It was encoded here.
	id.mtu, id.transaction = id.mtu/2, id.manager.random.Uint64()
	req.mtuCode, req.transaction = mtuCode(id.mtu), id.transaction
	id.ask(now, stateREQSent, req)
}

func (m *Manager) handleREP(now transport.Time, path Path, rep *message) {
	id := m.find(path, rep)
	if id == nil || id.state == stateFailed && id.last == nil {
		// Nobody here wants this connection, and the peer should not wait to find that out.
		m.counters[dropUnexpected]++
		m.refuseMessage(path, rep, reasonBadCommID)
		return
	}
	if id.state == stateREQSent {
		id.takeREP(now, rep)
		return
	}
	switch m.counters[countDuplicates]++; id.state {
	case stateREPReceived:
		id.stall(aboutREP)
	case stateEstablished, stateFailed:
		id.repeat()
	default:
	}
}

func (id *ID) takeREP(now transport.Time, rep *message) {
	if id.typ == ib.XRCInitiator {
		rep.qpn = rep.eecn
	}
	id.stopTimer()
	id.state, id.remoteID = stateREPReceived, rep.localID
	if id.manager.endStale(now, id.path, rep) {
		id.reject(now, reasonStale, nil)
		id.report(abi.CMEvent{Type: abi.CMRejected, Status: int32(reasonStale)})
		return
	}
	id.learn(rep)
	id.report(abi.CMEvent{Type: abi.CMConnectResponse, Params: rep.params(rep.data[:abi.CMAcceptData])})
}

// Establish tells the peer that the QP is ready.
func (id *ID) Establish() error {
	if id.state != stateREPReceived {
		return id.outOfTurn("establish the connection")
	}
	id.manager.counters[countEstablished]++
	id.state, id.confirmed, id.last = stateEstablished, true, id.message(kindRTU).encode()
	id.repeat()
	return nil
}

func (m *Manager) handleSIDRReply(now transport.Time, path Path, reply *message) {
	id := m.byLocal[reply.localID]
	if id == nil || id.path != path || id.state != stateSIDRSent {
		m.counters[dropUnexpected]++
		return
	}
	id.conclude(now, stateAnswered, nil)
	e := abi.CMEvent{Type: abi.CMUnreachable, Status: int32(reply.status), Params: reply.params(reply.data[:abi.CMLookupAnswerData])}
	if reply.status == sidrSuccess {
		e.Type, e.Path = abi.CMEstablished, id.Info().Path
	}
	id.report(e)
}
