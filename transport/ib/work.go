package ib

// An Op says what a send request does.
type Op uint8

// The operations of a send queue.
const (
	OpWrite           Op = 0
	OpWriteImm        Op = 1
	OpSend            Op = 2
	OpSendImm         Op = 3
	OpRead            Op = 4
	OpCompareSwap     Op = 5
	OpFetchAdd        Op = 6
	OpLocalInvalidate Op = 7
	OpBindWindow      Op = 8
	OpSendInvalidate  Op = 9
	OpAtomicWrite     Op = 15
)

var opNames = []string{
	OpWrite: "RDMA_WRITE", OpWriteImm: "RDMA_WRITE_WITH_IMM", OpSend: "SEND", OpSendImm: "SEND_WITH_IMM",
	OpRead: "RDMA_READ", OpCompareSwap: "ATOMIC_CMP_AND_SWP", OpFetchAdd: "ATOMIC_FETCH_AND_ADD",
	OpLocalInvalidate: "LOCAL_INV", OpBindWindow: "BIND_MW", OpSendInvalidate: "SEND_WITH_INV",
	OpAtomicWrite: "ATOMIC_WRITE",
}

func (o Op) String() string { return name(o, opNames) }

// SendFlags modify a send request.
type SendFlags uint8

// The flags of a send request.
const (
	SendFence     SendFlags = 1 << iota // Start only when earlier READs and atomics are complete.
	SendSignaled                        // Make a completion on success too.
	SendSolicited                       // Wake a receiver that waits for solicited messages only.
	SendInline                          // The request holds its data, not a gather list.
)

// A CompletionOp says what kind of request completed. Its numbering is not that of [Op].
type CompletionOp uint8

// The kinds of completion.
const (
	CompletedSend            CompletionOp = 0
	CompletedWrite           CompletionOp = 1
	CompletedRead            CompletionOp = 2
	CompletedCompareSwap     CompletionOp = 3
	CompletedFetchAdd        CompletionOp = 4
	CompletedBindWindow      CompletionOp = 5
	CompletedLocalInvalidate CompletionOp = 6
	CompletedAtomicWrite     CompletionOp = 9
	CompletedRecv            CompletionOp = 128
	CompletedRecvWriteImm    CompletionOp = 129
)

// IsRecv reports whether the request came from a receive queue.
func (o CompletionOp) IsRecv() bool { return o&CompletedRecv != 0 }

var completionNames = []string{
	CompletedSend: "SEND", CompletedWrite: "RDMA_WRITE", CompletedRead: "RDMA_READ",
	CompletedCompareSwap: "COMP_SWAP", CompletedFetchAdd: "FETCH_ADD", CompletedBindWindow: "BIND_MW",
	CompletedLocalInvalidate: "LOCAL_INV", CompletedAtomicWrite: "ATOMIC_WRITE",
	CompletedRecv: "RECV", CompletedRecvWriteImm: "RECV_RDMA_WITH_IMM",
}

func (o CompletionOp) String() string { return name(o, completionNames) }

// CompletionFlags say what else a receive completion holds.
type CompletionFlags uint8

// The flags of a completion.
const (
	WithGRH        CompletionFlags = 1 << 0 // The buffer starts with the 40-byte header area.
	WithImm        CompletionFlags = 1 << 1 // The message had immediate data.
	WithInvalidate CompletionFlags = 1 << 3 // The message invalidated a key.
	WithSolicited  CompletionFlags = 1 << 6 // The sender asked for a solicited event.
	WithIPv6       CompletionFlags = 1 << 7 // The header area holds an IPv6 header, not IPv4.
)

// GRHSize is the size of the header area at the start of every UD receive.
const GRHSize = 40
