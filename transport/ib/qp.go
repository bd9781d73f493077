package ib

// A QPType is a transport service.
type QPType uint8

// The types of queue pair.
const (
	RC           QPType = 2  // Reliable connection.
	UC           QPType = 3  // Unreliable connection.
	UD           QPType = 4  // Unreliable datagram.
	XRCInitiator QPType = 9  // The sending end of an extended reliable connection.
	XRCTarget    QPType = 10 // Its receiving end.
)

var typeNames = []string{RC: "RC", UC: "UC", UD: "UD", XRCInitiator: "XRC_INI", XRCTarget: "XRC_TGT"}

func (t QPType) String() string { return name(t, typeNames) }

// A QPState is a state of a queue pair.
type QPState uint8

// The states.
const (
	StateReset QPState = iota
	StateInit          // Receives may be posted.
	StateRTR           // Ready to receive.
	StateRTS           // Ready to send.
	StateSQD           // The send queue drains, then pauses.
	StateSQE           // A UC or UD send failed: sends are flushed, receives go on.
	StateError         // All work is flushed.
)

var stateNames = []string{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"}

func (s QPState) String() string { return name(s, stateNames) }

// An AttrMask names the attributes that a modification of a queue pair sets.
type AttrMask uint32

// The attributes.
const (
	AttrState AttrMask = 1 << iota
	AttrCurrentState
	AttrNotifyDrained
	AttrAccess
	AttrPKeyIndex
	AttrPort
	AttrQKey
	AttrPath
	AttrMTU
	AttrTimeout
	AttrRetryCount
	AttrRNRRetry
	AttrRecvPSN
	AttrMaxReads
	_ // RoCE has no alternate path.
	AttrMinRNRTimer
	AttrSendPSN
	AttrMaxPeerReads
	AttrMigrationState
	_ // Queues cannot be resized.
	AttrDestQPN
)

var attrNames = []string{
	"qp_state", "cur_qp_state", "en_sqd_async_notify", "qp_access_flags", "pkey_index", "port_num", "qkey",
	"ah_attr", "path_mtu", "timeout", "retry_cnt", "rnr_retry", "rq_psn", "max_rd_atomic", "alt_ah_attr",
	"min_rnr_timer", "sq_psn", "max_dest_rd_atomic", "path_mig_state", "cap", "dest_qp_num",
}

// String lists the attributes by the names that libibverbs has for them.
func (m AttrMask) String() string { return bitNames(uint32(m), attrNames) }
