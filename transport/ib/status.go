package ib

// A Status says how a work request ended. Like an errno it is an error, for use with errors.Is.
type Status uint8

// The statuses of a completion.
const (
	StatusSuccess              Status = 0
	StatusLocalLength          Status = 1
	StatusLocalQPOperation     Status = 2
	StatusLocalProtection      Status = 4
	StatusFlushed              Status = 5
	StatusWindowBind           Status = 6
	StatusBadResponse          Status = 7
	StatusLocalAccess          Status = 8
	StatusRemoteInvalidRequest Status = 9
	StatusRemoteAccess         Status = 10
	StatusRemoteOperation      Status = 11
	StatusRetryExceeded        Status = 12
	StatusRNRRetryExceeded     Status = 13
)

var statusNames = []string{
	StatusSuccess: "SUCCESS", StatusLocalLength: "LOC_LEN_ERR", StatusLocalQPOperation: "LOC_QP_OP_ERR",
	StatusLocalProtection: "LOC_PROT_ERR", StatusFlushed: "WR_FLUSH_ERR", StatusWindowBind: "MW_BIND_ERR",
	StatusBadResponse: "BAD_RESP_ERR", StatusLocalAccess: "LOC_ACCESS_ERR",
	StatusRemoteInvalidRequest: "REM_INV_REQ_ERR", StatusRemoteAccess: "REM_ACCESS_ERR",
	StatusRemoteOperation: "REM_OP_ERR", StatusRetryExceeded: "RETRY_EXC_ERR",
	StatusRNRRetryExceeded: "RNR_RETRY_EXC_ERR",
}

// Error returns the name that libibverbs has for the status.
func (s Status) Error() string { return name(s, statusNames) }

// A Cause is the exact reason for an error, of which a [Status] or an event gives only the class.
// It is the vendor error of a completion. Its text names the remedy.
type Cause uint8

// The causes. New ones are added at the end.
const (
	CauseNone Cause = iota
	CauseRequested
	CauseMalformedRequest
	CauseUnsupportedOp
	CauseMessageTooLong
	CauseAtomicSize
	CauseNoReadDepth
	CauseLocalKey
	CauseBind
	CauseInvalidate
	CauseNoAnswer
	CausePeerNotReady
	CauseBadResponse
	CausePeerRefusedRequest
	CausePeerRefusedAccess
	CausePeerFailed
	CauseOpcodeSequence
	CauseOperationDisabled
	CauseTooManyReads
	CauseMisalignedAtomic
	CausePacketLength
	CauseReceiveTooSmall
	CauseRemoteKey
	CauseXRCDomain
	CauseXRCNoSRQ
	CauseXRCSRQState
	CauseXRCSRQChanged
	CauseCQOverrun
	CauseCorruptQueue
	CauseInjected
	CausePathMTU
)

var causeTexts = []string{
	CauseNone:               "none",
	CauseRequested:          "the program or a disconnect moved the QP to ERR",
	CauseMalformedRequest:   "the work request exceeds the QP's limits or names no address handle; check it against the QP's capacities",
	CauseUnsupportedOp:      "this type of QP has no such operation; use an RC QP",
	CauseMessageTooLong:     "the message exceeds 2 GiB, or one MTU on UD; split it",
	CauseAtomicSize:         "an atomic operation needs a local buffer of exactly 8 bytes",
	CauseNoReadDepth:        "the QP allows no READ or atomic; set max_rd_atomic to 1 or more",
	CauseLocalKey:           "a local buffer is outside its region, unmapped, or has the wrong key or rights; check the scatter list",
	CauseBind:               "the window cannot be bound; check its state and the region's range and rights",
	CauseInvalidate:         "the key is not that of a type 2 window bound through this QP",
	CauseNoAnswer:           "the peer does not answer; check that it runs and is reachable, that no firewall or NAT is in the way of UDP port 4791, and that both ends agree on QP numbers, PSNs and GIDs",
	CausePeerNotReady:       "the peer has no receive posted; post receives earlier, or raise rnr_retry",
	CauseBadResponse:        "the peer's response has the wrong kind or size; check that both ends use one path MTU",
	CausePeerRefusedRequest: "the peer refused the request; check its QP's access flags, its receive sizes, the path MTU and the alignment of atomics",
	CausePeerRefusedAccess:  "the peer refused access; check the remote key, range and rights",
	CausePeerFailed:         "the peer could not carry out the request; check its receive buffers",
	CauseOpcodeSequence:     "the peer sent an unknown opcode, or one out of sequence",
	CauseOperationDisabled:  "the peer asked for an operation that this QP's access flags forbid",
	CauseTooManyReads:       "the peer sent more READs and atomics than max_dest_rd_atomic; raise it",
	CauseMisalignedAtomic:   "the peer's atomic address is not a multiple of 8",
	CausePacketLength:       "the peer sent a packet of the wrong length; check that both ends use one path MTU",
	CauseReceiveTooSmall:    "the message is larger than the receive; post larger receives",
	CauseRemoteKey:          "the peer's key, range or right is not valid here, or the memory is unmapped",
	CauseXRCDomain:          "the peer named an SRQ of another XRC domain",
	CauseXRCNoSRQ:           "the peer named an SRQ that does not exist",
	CauseXRCSRQState:        "the peer named an SRQ that has failed",
	CauseXRCSRQChanged:      "the peer changed the SRQ number in mid-message",
	CauseCQOverrun:          "a completion queue overflowed; make it larger or poll it sooner",
	CauseCorruptQueue:       "the program overwrote the indices of a work queue",
	CauseInjected:           "the failure was injected on purpose",
	CausePathMTU:            "small packets pass and large ones vanish, so some link on the way has a smaller MTU; use a smaller path MTU at both ends, or raise that link's",
}

func (c Cause) String() string { return name(c, causeTexts) }

// An EventType is a kind of asynchronous event.
type EventType uint8

// The asynchronous events.
const (
	EventCQError        EventType = 0
	EventQPFatal        EventType = 1
	EventQPRequestError EventType = 2
	EventQPAccessError  EventType = 3
	EventEstablished    EventType = 4
	EventSQDrained      EventType = 5
	EventDeviceFatal    EventType = 8
	EventPortActive     EventType = 9
	EventPortError      EventType = 10
	EventSRQError       EventType = 14
	EventSRQLimit       EventType = 15
	EventLastWQE        EventType = 16
	EventGIDChange      EventType = 18
)

var eventNames = []string{
	EventCQError: "CQ_ERR", EventQPFatal: "QP_FATAL", EventQPRequestError: "QP_REQ_ERR",
	EventQPAccessError: "QP_ACCESS_ERR", EventEstablished: "COMM_EST", EventSQDrained: "SQ_DRAINED",
	EventDeviceFatal: "DEVICE_FATAL", EventPortActive: "PORT_ACTIVE", EventPortError: "PORT_ERR",
	EventSRQError: "SRQ_ERR", EventSRQLimit: "SRQ_LIMIT_REACHED", EventLastWQE: "QP_LAST_WQE_REACHED",
	EventGIDChange: "GID_CHANGE",
}

func (e EventType) String() string { return name(e, eventNames) }
