package testhost

import (
	"fmt"
	"net/netip"
)

// The constants here have libibverbs' values. They share nothing with the project's own, so
// that one mistake cannot sit at both ends of a test.

// A QPType is an ibv_qp_type.
type QPType int

// The transport services.
const (
	RC QPType = 2 + iota
	UC
	UD
)

// An Op is an ibv_wr_opcode.
type Op int

// The operations of a send queue.
const (
	OpWrite Op = iota
	OpWriteImm
	OpSend
	OpSendImm
	OpRead
	OpCompareSwap
	OpFetchAdd
)

// A WCOpcode is an ibv_wc_opcode.
type WCOpcode int

// The opcodes of completions.
const (
	WCSend         WCOpcode = 0
	WCWrite        WCOpcode = 1
	WCRead         WCOpcode = 2
	WCCompareSwap  WCOpcode = 3
	WCFetchAdd     WCOpcode = 4
	WCRecv         WCOpcode = 128
	WCRecvWriteImm WCOpcode = 129
)

// A WCStatus is an ibv_wc_status.
type WCStatus int

// The statuses that a remote QP can bring about.
const (
	WCSuccess              WCStatus = 0
	WCLocalLength          WCStatus = 1
	WCFlushed              WCStatus = 5
	WCBadResponse          WCStatus = 7
	WCRemoteInvalidRequest WCStatus = 9
	WCRemoteAccess         WCStatus = 10
	WCRemoteOperation      WCStatus = 11
	WCRetryExceeded        WCStatus = 12
	WCRNRRetryExceeded     WCStatus = 13
)

var statusNames = map[WCStatus]string{
	WCSuccess:              "success",
	WCLocalLength:          "local length error",
	WCFlushed:              "flushed",
	WCBadResponse:          "bad response",
	WCRemoteInvalidRequest: "remote invalid request",
	WCRemoteAccess:         "remote access error",
	WCRemoteOperation:      "remote operation error",
	WCRetryExceeded:        "retries exceeded",
	WCRNRRetryExceeded:     "RNR retries exceeded",
}

func (s WCStatus) String() string {
	if name, ok := statusNames[s]; ok {
		return name
	}
	return fmt.Sprintf("status %d", int(s))
}

// PeerOptions describe a [Peer]. The zero value is an RC QP on the guest's IPv4 address.
type PeerOptions struct {
	Type   QPType
	GID    netip.Addr // an address of any Soft-RoCE device in the guest
	PSN    uint32     // of its first request
	QKey   uint32     // for UD, both to send and to receive
	Buffer int        // bytes, zeroed and open to every remote operation; 4 MiB by default
}

// An Endpoint is what one QP must know to connect to another.
type Endpoint struct {
	GID      netip.Addr
	QPN, PSN uint32
}

// A Path holds a connection's settings. Those left zero take the default given.
type Path struct {
	MTU        int  // bytes; 1024
	Timeout    int  // the ACK timeout is 4.096 us << Timeout; 16, or 268 ms
	ReadDepth  int  // READs and atomics in flight, each way; 16
	NoRetry    bool // fail at the first timeout, not the eighth
	NoRNRRetry bool // fail at the first RNR NAK, and do not retry for ever
}

// A Receive describes Count receive requests, or one if Count is zero. From each to the next,
// ID rises by one and Offset by Stride.
type Receive struct {
	ID             uint64
	Offset, Length int // in the peer's buffer
	Count, Stride  int
}

// A Request describes Count signaled send requests, or one if Count is zero. From each to the
// next, ID rises by one, and Offset and RemoteAddr by Stride. Atomics keep their RemoteAddr.
type Request struct {
	Op             Op
	ID             uint64
	Offset, Length int // in the peer's buffer; an atomic's Length is always 8
	RemoteAddr     uint64
	RKey           uint32
	Imm            uint32 // sent in network byte order
	Compare, Swap  uint64
	Add            uint64
	Count, Stride  int
	Depth          int // the most requests in flight; 4096 by default
}

// A Completion is an ibv_wc. Of a failed one, only Receive, ID and Status are defined.
type Completion struct {
	Receive bool // it came from the receive queue
	ID      uint64
	Status  WCStatus
	Opcode  WCOpcode
	ByteLen int
	HasImm  bool
	Imm     uint32
	SrcQP   uint32
}
