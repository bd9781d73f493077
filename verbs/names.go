package verbs

import "github.com/rxed/rxed/transport/ib"

type (
	// A QPN is the number of a queue pair: 24 bits in a uint32.
	QPN = ib.QPN
	// A PSN is a packet sequence number: 24 bits in a uint32. Its methods count modulo 2^24:
	//
	//	func (p PSN) Add(n int) PSN
	//	func (p PSN) Sub(q PSN) int
	PSN = ib.PSN
	// An SRQN is the number of an XRC shared receive queue.
	SRQN = ib.SRQN
	// A Key is an L_Key or an R_Key.
	Key = ib.Key
	// A QKey admits a datagram to a UD queue pair.
	QKey = ib.QKey
	// An MTU is the most payload in one packet, in bytes.
	//
	//	func (m MTU) Valid() bool // It is a power of two from 256 to 4096.
	MTU = ib.MTU
	// An SGE is a range of a memory region: see [MR.SGE].
	//
	//	struct {
	//		Addr   uint64 // Of the first byte, counted as in MR.Remote.
	//		Length uint32
	//		Key    Key    // The region's.
	//	}
	SGE = ib.SGE
	// Access is a set of rights.
	Access = ib.Access
	// An Op says what a send request does.
	Op = ib.Op
	// SendFlags modify a send request.
	SendFlags = ib.SendFlags
	// A Status says how a work request ended.
	Status = ib.Status
	// A Cause is the exact reason for an error. Its text names the remedy.
	Cause = ib.Cause
	// A CompletionOp says what kind of request completed.
	//
	//	func (o CompletionOp) IsRecv() bool
	CompletionOp = ib.CompletionOp
	// CompletionFlags say what else a receive completion holds.
	CompletionFlags = ib.CompletionFlags
	// A QPType is a transport service.
	QPType = ib.QPType
	// A QPState is a state of a queue pair.
	QPState = ib.QPState
	// An AttrMask names the fields of a [QPAttr].
	AttrMask = ib.AttrMask
	// An EventType is a kind of asynchronous event.
	EventType = ib.EventType
)

// The rights on a region, a window or a QP. Reading locally needs none.
const (
	AccessLocalWrite   = ib.AccessLocalWrite
	AccessRemoteWrite  = ib.AccessRemoteWrite
	AccessRemoteRead   = ib.AccessRemoteRead
	AccessRemoteAtomic = ib.AccessRemoteAtomic
	AccessBindWindow   = ib.AccessBindWindow
	AccessZeroBased    = ib.AccessZeroBased
	AccessRemote       = ib.AccessRemote // The three remote rights.
)

// The operations of a [SendWR].
const (
	OpWrite           = ib.OpWrite
	OpWriteImm        = ib.OpWriteImm
	OpSend            = ib.OpSend
	OpSendImm         = ib.OpSendImm
	OpRead            = ib.OpRead
	OpCompareSwap     = ib.OpCompareSwap
	OpFetchAdd        = ib.OpFetchAdd
	OpLocalInvalidate = ib.OpLocalInvalidate
	OpBindWindow      = ib.OpBindWindow
	OpSendInvalidate  = ib.OpSendInvalidate
	OpAtomicWrite     = ib.OpAtomicWrite
)

// The flags of a [SendWR].
const (
	SendFence     = ib.SendFence
	SendSignaled  = ib.SendSignaled
	SendSolicited = ib.SendSolicited
)

// The statuses of a [Completion]. Each but the first is an error for errors.Is.
const (
	StatusSuccess              = ib.StatusSuccess
	StatusLocalLength          = ib.StatusLocalLength
	StatusLocalQPOperation     = ib.StatusLocalQPOperation
	StatusLocalProtection      = ib.StatusLocalProtection
	StatusFlushed              = ib.StatusFlushed
	StatusWindowBind           = ib.StatusWindowBind
	StatusBadResponse          = ib.StatusBadResponse
	StatusLocalAccess          = ib.StatusLocalAccess
	StatusRemoteInvalidRequest = ib.StatusRemoteInvalidRequest
	StatusRemoteAccess         = ib.StatusRemoteAccess
	StatusRemoteOperation      = ib.StatusRemoteOperation
	StatusRetryExceeded        = ib.StatusRetryExceeded
	StatusRNRRetryExceeded     = ib.StatusRNRRetryExceeded
)

// The causes of a failed [Completion], QP or [Event]. More may be added.
const (
	CauseNone               = ib.CauseNone
	CauseRequested          = ib.CauseRequested
	CauseMalformedRequest   = ib.CauseMalformedRequest
	CauseUnsupportedOp      = ib.CauseUnsupportedOp
	CauseMessageTooLong     = ib.CauseMessageTooLong
	CauseAtomicSize         = ib.CauseAtomicSize
	CauseNoReadDepth        = ib.CauseNoReadDepth
	CauseLocalKey           = ib.CauseLocalKey
	CauseBind               = ib.CauseBind
	CauseInvalidate         = ib.CauseInvalidate
	CauseNoAnswer           = ib.CauseNoAnswer
	CausePeerNotReady       = ib.CausePeerNotReady
	CauseBadResponse        = ib.CauseBadResponse
	CausePeerRefusedRequest = ib.CausePeerRefusedRequest
	CausePeerRefusedAccess  = ib.CausePeerRefusedAccess
	CausePeerFailed         = ib.CausePeerFailed
	CauseOpcodeSequence     = ib.CauseOpcodeSequence
	CauseOperationDisabled  = ib.CauseOperationDisabled
	CauseTooManyReads       = ib.CauseTooManyReads
	CauseMisalignedAtomic   = ib.CauseMisalignedAtomic
	CausePacketLength       = ib.CausePacketLength
	CauseReceiveTooSmall    = ib.CauseReceiveTooSmall
	CauseRemoteKey          = ib.CauseRemoteKey
	CauseXRCDomain          = ib.CauseXRCDomain
	CauseXRCNoSRQ           = ib.CauseXRCNoSRQ
	CauseXRCSRQState        = ib.CauseXRCSRQState
	CauseXRCSRQChanged      = ib.CauseXRCSRQChanged
	CauseCQOverrun          = ib.CauseCQOverrun
	CauseCorruptQueue       = ib.CauseCorruptQueue
	CauseInjected           = ib.CauseInjected
	CausePathMTU            = ib.CausePathMTU
)

// The kinds of [Completion].
const (
	CompletedSend            = ib.CompletedSend
	CompletedWrite           = ib.CompletedWrite
	CompletedRead            = ib.CompletedRead
	CompletedCompareSwap     = ib.CompletedCompareSwap
	CompletedFetchAdd        = ib.CompletedFetchAdd
	CompletedBindWindow      = ib.CompletedBindWindow
	CompletedLocalInvalidate = ib.CompletedLocalInvalidate
	CompletedAtomicWrite     = ib.CompletedAtomicWrite
	CompletedRecv            = ib.CompletedRecv
	CompletedRecvWriteImm    = ib.CompletedRecvWriteImm
)

// The flags of a [Completion].
const (
	WithGRH        = ib.WithGRH
	WithImm        = ib.WithImm
	WithInvalidate = ib.WithInvalidate
	WithSolicited  = ib.WithSolicited
	WithIPv6       = ib.WithIPv6
)

// The types of [QP].
const (
	RC           = ib.RC
	UC           = ib.UC
	UD           = ib.UD
	XRCInitiator = ib.XRCInitiator
	XRCTarget    = ib.XRCTarget
)

// The states of a [QP].
const (
	StateReset = ib.StateReset
	StateInit  = ib.StateInit
	StateRTR   = ib.StateRTR
	StateRTS   = ib.StateRTS
	StateSQD   = ib.StateSQD
	StateSQE   = ib.StateSQE
	StateError = ib.StateError
)

// The fields of a [QPAttr], for [QP.Modify].
const (
	AttrState         = ib.AttrState
	AttrNotifyDrained = ib.AttrNotifyDrained
	AttrAccess        = ib.AttrAccess
	AttrQKey          = ib.AttrQKey
	AttrPath          = ib.AttrPath
	AttrMTU           = ib.AttrMTU
	AttrTimeout       = ib.AttrTimeout
	AttrRetryCount    = ib.AttrRetryCount
	AttrRNRRetry      = ib.AttrRNRRetry
	AttrRecvPSN       = ib.AttrRecvPSN
	AttrMaxReads      = ib.AttrMaxReads
	AttrMinRNRTimer   = ib.AttrMinRNRTimer
	AttrSendPSN       = ib.AttrSendPSN
	AttrMaxPeerReads  = ib.AttrMaxPeerReads
	AttrDestQPN       = ib.AttrDestQPN
)

// The kinds of [Event].
const (
	EventCQError        = ib.EventCQError
	EventQPFatal        = ib.EventQPFatal
	EventQPRequestError = ib.EventQPRequestError
	EventQPAccessError  = ib.EventQPAccessError
	EventEstablished    = ib.EventEstablished
	EventSQDrained      = ib.EventSQDrained
	EventDeviceFatal    = ib.EventDeviceFatal
	EventPortActive     = ib.EventPortActive
	EventPortError      = ib.EventPortError
	EventSRQError       = ib.EventSRQError
	EventSRQLimit       = ib.EventSRQLimit
	EventLastWQE        = ib.EventLastWQE
	EventGIDChange      = ib.EventGIDChange
)

const (
	// MulticastQPN is the destination of every multicast datagram.
	MulticastQPN = ib.MulticastQPN
	// GRHSize is the size of the header area at the start of every UD receive.
	GRHSize = ib.GRHSize
	// MaxMessage is the size of the largest message.
	MaxMessage = ib.MaxMessage
)
