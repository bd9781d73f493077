package cm

import (
	"cmp"
	"net/netip"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

type state uint8

const (
	stateIdle state = iota
	stateListening
	stateResolving
	stateAddrResolved
	stateRouteResolved
	stateREQSent
	stateREPReceived
	stateREQReceived
	stateREPSent
	stateEstablished
	stateDREQSent
	stateTimewait
	stateDisconnected
	stateSIDRSent
	stateSIDRReceived
	stateAnswered // A SIDR exchange is over.
	stateFailed   // Rejected or timed out.
)

func (s state) String() string {
	return [...]string{
		"idle", "listening", "resolving an address", "waiting for its route to be resolved", "ready to connect",
		"connecting", "waiting to be established", "waiting to be accepted", "accepted", "connected", "disconnecting",
		"in time-wait", "disconnected", "looking up a QP", "waiting to be accepted", "answered", "rejected or timed out",
	}[s]
}

// An ID is a listener, or one end of a connection or of a SIDR exchange.
type ID struct {
	manager *Manager
	observe func(abi.CMEvent) // Nil for a request that is not taken yet, and after Close.
	state   state
	closed  bool
	space   abi.CMSpace
	typ     ib.QPType

	local, remote netip.AddrPort
	bound         bool
	reuse, v6Only bool

	backlog  int
	requests map[commID]*ID // A listener's that are not taken yet.

	path         Path
	mtu          ib.MTU
	flowLabel    uint32
	trafficClass uint8
	serviceLevel uint8
	ackTimeout   exponent
	ownTimeout   bool // The client has chosen ackTimeout.

	localID, remoteID commID
	transaction       uint64
	localQPN          ib.QPN
	remoteQP          remoteQP
	sendPSN, recvPSN  ib.PSN
	qkey              ib.QKey
	negotiated        bool // The peer's REQ or REP has come.
	confirmed         bool // The connection has been established.
	disconnectCalled  bool

	maxReads, maxPeerReads uint8
	retryCount, rnrRetry   uint8

	last                    *MAD // What a timeout or the peer's duplicate has sent again.
	patience                exponent
	maxRetries, retriesLeft uint8
	noListenerRetries       uint8 // How many more refusals for want of a listener count as losses.
	extended                bool  // An MRA has moved the deadline.
	deadline                transport.Time
	timerIndex              int // In the heap, or -1.
}

// NewID returns an idle ID, whose events go to observe without Kind, Handle and Serial.
func (m *Manager) NewID(space abi.CMSpace, t ib.QPType, observe func(abi.CMEvent)) (*ID, error) {
	switch space {
	case abi.CMSpaceTCP:
		t = ib.RC
	case abi.CMSpaceUDP:
		t = ib.UD
	case abi.CMSpaceIB:
	default:
		return nil, abi.Refuse(syscall.EINVAL, "there is no port space %#x; use TCP, UDP or IB", space)
	}
	switch t {
	case 0, ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget:
	default:
		return nil, abi.Refuse(syscall.EINVAL, "there is no QP type %d; use RC, UC, UD or XRC", t)
	}
	id := m.newID(space, t)
	id.observe = observe
	return id, nil
}

func (m *Manager) newID(space abi.CMSpace, t ib.QPType) *ID {
	return &ID{
		manager: m, space: space, typ: t, timerIndex: -1, qkey: abi.CMQKey, recvPSN: ib.PSN(m.random.Uint32() & ib.Mask24),
		ackTimeout: ackTimeout, patience: responseTimeout, maxRetries: maxRetries,
	}
}

// Close ends the client's use of an ID. The manager goes on until the peer knows.
func (id *ID) Close(now transport.Time) {
	m := id.manager
	id.observe = nil
	id.unbind()
	switch id.state {
	case stateListening:
		id.rejectRequests(now)
	case stateREQSent:
		id.reject(now, reasonTimeout, nil)
	case stateREQReceived, stateREPReceived, stateSIDRReceived:
		id.reject(now, reasonApplication, nil)
	case stateREPSent, stateEstablished:
		id.sendDREQ(now)
	case stateSIDRSent:
		m.forget(id)
	default:
	}
	if m.byLocal[id.localID] == id {
		id.closed = true
		if m.orphans++; m.orphans > maxOrphans {
			m.counters[countEvicted]++
			m.forget(id)
		}
	}
}

// Fresh reports whether nothing has been done with the ID yet.
func (id *ID) Fresh() bool { return id.state == stateIdle && !id.bound }

// Path returns the GIDs of both ends, once the peer is known.
func (id *ID) Path() Path { return id.path }

// Info describes the ID, all but the source GID and its index.
func (id *ID) Info() abi.CMInfo {
	info := abi.CMInfo{
		Local: abi.CMAddressOf(id.local), Remote: abi.CMAddressOf(id.remote),
		MTU: id.mtu, Space: id.space, Type: id.typ, ACKTimeout: uint8(id.ackTimeout),
	}
	info.Path.TrafficClass = id.trafficClass
	if id.path.Remote.IsValid() {
		info.Path.Dest, info.Path.FlowLabel = abi.GIDOf(id.path.Remote), id.flowLabel
		info.Path.HopLimit, info.Path.ServiceLevel = hopLimit, id.serviceLevel
	}
	return info
}

// SetOption changes a setting.
func (id *ID) SetOption(o abi.CMOption, value uint32) error {
	switch {
	case o == abi.CMOptionTOS && value <= 0xff:
		id.trafficClass = uint8(value)
	case o == abi.CMOptionACKTimeout && value <= 31:
		id.ackTimeout, id.ownTimeout = exponent(value), true
	case o == abi.CMOptionTOS, o == abi.CMOptionACKTimeout:
		return abi.Refuse(syscall.EINVAL, "%d is out of range; use a TOS up to 255 and an ACK timeout up to 31", value)
	case o == abi.CMOptionNoListenerRetries:
		id.noListenerRetries = uint8(min(value, 7))
	case o == abi.CMOptionReuse && (id.Fresh() || value != 0 && id.state != stateListening):
		id.reuse = value != 0
	case o == abi.CMOptionV6Only && id.state == stateIdle:
		id.v6Only = value != 0
	case o == abi.CMOptionReuse, o == abi.CMOptionV6Only:
		return id.wrongState("change how the port is shared")
	default:
		return abi.Refuse(syscall.ENOSYS, "there is no option %d; upgrade rxed", o)
	}
	return nil
}

func (id *ID) wrongState(action string) error {
	return abi.Refuse(syscall.EINVAL, "cannot %s while the ID is %v; check the order of the calls", action, id.state)
}

// outOfTurn is wrongState for a call that may have lost a race with the peer.
func (id *ID) outOfTurn(action string) error {
	if id.state == stateFailed || id.state == stateTimewait || id.state == stateDisconnected {
		return errAborted
	}
	return id.wrongState(action)
}

var errAborted = abi.Refuse(syscall.ECONNABORTED, "the peer has given up the connection; it has to connect again")

func (id *ID) report(e abi.CMEvent) {
	if id.observe != nil {
		id.observe(e)
	}
}

// message starts a message to the peer.
func (id *ID) message(k kind) message {
	return message{kind: k, transaction: id.transaction, localID: id.localID, remoteID: id.remoteID}
}

func (id *ID) send(msg message) { id.manager.host.Send(id.path, msg.encode()) }

// repeat answers a duplicate as the original was answered, if that answer is still held.
func (id *ID) repeat() {
	if id.last != nil {
		id.manager.host.Send(id.path, id.last)
	}
}

// conclude ends an exchange that made no connection, with a last word that may be nil.
func (id *ID) conclude(now transport.Time, outcome state, last *MAD) {
	id.state, id.last = outcome, last
	id.repeat()
	id.releaseQP()
	id.startTimer(now.Add(linger))
}

func (id *ID) remoteName() remoteID { return remoteID{id.path.Remote, id.remoteID, id.typ == ib.UD} }

// checkParams returns the private data of a call, which may be up to limit bytes.
func checkParams(p *abi.CMParams, limit int) ([]byte, error) {
	switch {
	case int(p.DataLength) > limit:
		return nil, abi.Refuse(syscall.EINVAL, "the private data has %d bytes; this message takes up to %d", p.DataLength, limit)
	case p.MaxReads > abi.MaxReads || p.MaxPeerReads > abi.MaxReads:
		return nil, abi.Refuse(syscall.EINVAL, "initiator_depth is %d and responder_resources %d; use at most %d", p.MaxReads, p.MaxPeerReads, abi.MaxReads)
	case p.QPN > ib.Mask24:
		return nil, abi.Refuse(syscall.EINVAL, "%#x is no QP number; those have 24 bits", p.QPN)
	}
	return p.Data[:p.DataLength], nil
}

// offer takes the client's parameters into the ID, and starts the REQ or REP that carries them.
func (id *ID) offer(k kind, p *abi.CMParams) message {
	id.localQPN, id.maxReads, id.maxPeerReads, id.qkey = p.QPN, p.MaxReads, p.MaxPeerReads, cmp.Or(p.QKey, id.qkey)
	msg := id.message(k)
	msg.guid, msg.qpn, msg.psn = id.manager.guid, p.QPN, id.recvPSN
	msg.responderResources, msg.initiatorDepth, msg.rnrRetry = p.MaxPeerReads, p.MaxReads, min(p.RNRRetry, 7)
	msg.flowControl, msg.srq = p.FlowControl, p.SRQ
	return msg
}

// learn takes the peer's parameters from its REQ or REP.
func (id *ID) learn(msg *message) {
	id.remoteID, id.sendPSN, id.rnrRetry, id.negotiated = msg.localID, msg.psn, msg.rnrRetry, true
	id.maxReads, id.maxPeerReads = min(msg.responderResources, abi.MaxReads), min(msg.initiatorDepth, abi.MaxReads)
	id.remoteQP = remoteQP{id.path.Remote, msg.guid, msg.qpn}
	if msg.qpn != 0 { // A client with a QP of its own need not tell its number.
		id.manager.byQP[id.remoteQP] = id
	}
}

func (id *ID) releaseQP() {
	if id.manager.byQP[id.remoteQP] == id {
		delete(id.manager.byQP, id.remoteQP)
	}
}
