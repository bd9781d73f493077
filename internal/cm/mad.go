package cm

import (
	"fmt"
	"net/netip"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// QKey is what a datagram must carry to be admitted to QP 1.
const QKey ib.QKey = 0x80010000

// A MAD is a management datagram: the payload of one UD packet between two QPs 1.
type MAD [256]byte

// madPrefix is base version 1, the CM's class, class version 2 and the method Send.
var madPrefix = [4]byte{1, 0x07, 2, 0x03}

const madHeaderSize = 24

// A kind is the attribute ID of a message.
type kind uint16

const (
	kindREQ kind = 0x10 + iota
	kindMRA
	kindREJ
	kindREP
	kindRTU
	kindDREQ
	kindDREP
	kindSIDRRequest
	kindSIDRReply
)

func (k kind) String() string {
	if k < kindREQ || k > kindSIDRReply {
		return fmt.Sprintf("attribute %#x", uint16(k))
	}
	return [...]string{"REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"}[k-kindREQ]
}

// A commID names one end of a connection, or a SIDR request. 0 is none.
type commID uint32

// A subject is the message that an MRA or a REJ answers.
type subject uint8

const (
	aboutREQ subject = iota
	aboutREP
	aboutOther
)

// A reason says why a connection is rejected.
type reason uint16

const (
	reasonTimeout     reason = 4
	reasonBadCommID   reason = 6
	reasonNoListener  reason = 8
	reasonTransport   reason = 9
	reasonStale       reason = 10
	reasonBadGID      reason = 12
	reasonBadMTU      reason = 26
	reasonApplication reason = 28
)

// A sidrStatus is the outcome of a SIDR request.
type sidrStatus uint8

const (
	sidrSuccess sidrStatus = iota
	sidrNoListener
	sidrRejected
	_ // No QP is available.
)

// The transport services of a REQ.
const (
	transportRC       = 0
	transportUC       = 1
	transportExtended = 3
	extendedXRC       = 1
)

// A message is a decoded MAD. Each kind has only some of the fields, and "local" is its sender.
type message struct {
	kind              kind
	transaction       uint64
	localID, remoteID commID
	service           uint64
	guid              uint64
	pkey              uint16
	qkey              ib.QKey
	qpn               ib.QPN // In a DREQ, the receiver's.
	eecn              ib.QPN // Where a REP has an XRC target's number.
	psn               ib.PSN // The first that the sender expects.

	responderResources, initiatorDepth uint8
	retryCount, rnrRetry               uint8
	flowControl, srq                   bool

	transport, extendedTransport uint8
	mtuCode                      uint8
	remoteTimeout, localTimeout  exponent // How long each end may take to answer.
	maxRetries                   uint8
	path                         pathRecord
	ackDelay                     exponent

	about          subject
	serviceTimeout exponent
	reason         reason
	status         sidrStatus
	infoLength     uint8
	info           [72]byte

	data [224]byte // Private data, of which each kind carries what it has room for.
}

// A pathRecord is the primary path of a REQ. RoCE has no alternate one.
type pathRecord struct {
	localLID, remoteLID          uint16
	localGID, remoteGID          netip.Addr
	flowLabel                    uint32
	rate, trafficClass, hopLimit uint8
	serviceLevel                 uint8
	subnetLocal                  bool
	ackTimeout                   exponent
}

// decode reports whether a MAD is a message that the manager knows.
func decode(mad *MAD) (m message, ok bool) {
	ok = [4]byte(mad[:]) == madPrefix && m.layout(codec{bytes: mad[:]})
	return m, ok
}

func (m message) encode() *MAD {
	var mad MAD
	copy(mad[:], madPrefix[:])
	m.layout(codec{mad[:], true})
	return &mad
}

func (m *message) layout(c codec) (known bool) {
	field(c, &m.transaction, 8, 0, 64)
	field(c, &m.kind, 16, 0, 16)
	c = c.from(madHeaderSize)
	field(c, &m.localID, 0, 0, 32)
	if m.kind != kindREQ && m.kind != kindSIDRRequest && m.kind != kindSIDRReply {
		field(c, &m.remoteID, 4, 0, 32)
	}
	switch m.kind {
	case kindREQ:
		m.layoutREQ(c)
	case kindMRA:
		field(c, &m.about, 8, 0, 2)
		field(c, &m.serviceTimeout, 9, 0, 5)
		c.raw(m.data[:], 10)
	case kindREJ:
		field(c, &m.about, 8, 0, 2)
		field(c, &m.infoLength, 9, 0, 7)
		field(c, &m.reason, 10, 0, 16)
		c.raw(m.info[:], 12)
		c.raw(m.data[:], 84)
	case kindREP:
		m.layoutREP(c)
	case kindRTU, kindDREP:
		c.raw(m.data[:], 8)
	case kindDREQ:
		field(c, &m.qpn, 8, 0, 24)
		c.raw(m.data[:], 12)
	case kindSIDRRequest:
		field(c, &m.pkey, 4, 0, 16)
		field(c, &m.service, 8, 0, 64)
		c.raw(m.data[:], 16)
	case kindSIDRReply:
		field(c, &m.status, 4, 0, 8)
		field(c, &m.qpn, 8, 0, 24)
		field(c, &m.service, 12, 0, 64)
		field(c, &m.qkey, 20, 0, 32)
		c.raw(m.data[:], 96)
	default:
		return false
	}
	return true
}

func (m *message) layoutREQ(c codec) {
	field(c, &m.service, 8, 0, 64)
	field(c, &m.guid, 16, 0, 64)
	field(c, &m.qkey, 28, 0, 32)
	field(c, &m.qpn, 32, 0, 24)
	field(c, &m.responderResources, 35, 0, 8)
	field(c, &m.initiatorDepth, 39, 0, 8)
	field(c, &m.remoteTimeout, 43, 0, 5)
	field(c, &m.transport, 43, 5, 2)
	c.flag(&m.flowControl, 43, 7)
	field(c, &m.psn, 44, 0, 24)
	field(c, &m.localTimeout, 47, 0, 5)
	field(c, &m.retryCount, 47, 5, 3)
	field(c, &m.pkey, 48, 0, 16)
	field(c, &m.mtuCode, 50, 0, 4)
	field(c, &m.rnrRetry, 50, 5, 3)
	field(c, &m.maxRetries, 51, 0, 4)
	c.flag(&m.srq, 51, 4)
	field(c, &m.extendedTransport, 51, 5, 3)
	m.path.layout(c.from(52))
	c.raw(m.data[:], 140)
}

func (p *pathRecord) layout(c codec) {
	field(c, &p.localLID, 0, 0, 16)
	field(c, &p.remoteLID, 2, 0, 16)
	c.gid(&p.localGID, 4)
	c.gid(&p.remoteGID, 20)
	field(c, &p.flowLabel, 36, 0, 20)
	field(c, &p.rate, 39, 2, 6)
	field(c, &p.trafficClass, 40, 0, 8)
	field(c, &p.hopLimit, 41, 0, 8)
	field(c, &p.serviceLevel, 42, 0, 4)
	c.flag(&p.subnetLocal, 42, 4)
	field(c, &p.ackTimeout, 43, 0, 5)
}

func (m *message) layoutREP(c codec) {
	field(c, &m.qkey, 8, 0, 32)
	field(c, &m.qpn, 12, 0, 24)
	field(c, &m.eecn, 16, 0, 24)
	field(c, &m.psn, 20, 0, 24)
	field(c, &m.responderResources, 24, 0, 8)
	field(c, &m.initiatorDepth, 25, 0, 8)
	field(c, &m.ackDelay, 26, 0, 5)
	c.flag(&m.flowControl, 26, 7)
	field(c, &m.rnrRetry, 27, 0, 3)
	c.flag(&m.srq, 27, 3)
	field(c, &m.guid, 28, 0, 64)
	c.raw(m.data[:], 36)
}

// passiveType returns the type of QP that a request needs at its receiver, or 0 for an unknown one.
func (m *message) passiveType() ib.QPType {
	switch {
	case m.kind == kindSIDRRequest:
		return ib.UD
	case m.transport == transportRC:
		return ib.RC
	case m.transport == transportUC:
		return ib.UC
	case m.transport == transportExtended && m.extendedTransport == extendedXRC:
		return ib.XRCTarget
	}
	return 0
}

func (m *message) mtu() ib.MTU { return 128 << m.mtuCode }

// params returns what a message tells the client, with the given private data.
func (m *message) params(data []byte) abi.CMParams {
	p := abi.CMParams{
		QPN: m.qpn, QKey: m.qkey, MaxPeerReads: m.initiatorDepth, MaxReads: m.responderResources,
		RetryCount: m.retryCount, RNRRetry: m.rnrRetry, FlowControl: m.flowControl, SRQ: m.srq,
	}
	p.DataLength = uint8(copy(p.Data[:], data))
	return p
}
