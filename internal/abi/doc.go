// Package abi defines what a client and the device share: the layout of shared memory and the
// messages of the control socket. It is the only definition; C's is generated from it.
//
// Every structure has a fixed layout in host byte order, with all padding spelled out. Within one
// [Version], a request may grow at its end by fields for which zero means what it meant before,
// and a reply by fields that a client may ignore.
package abi

// Version is the version of the ABI, which a client states in its first message.
const Version = 1

// The limits of a device.
const (
	MaxWorkers    = 64
	MaxQueueDepth = 1 << 15 // Work requests in a send, receive or shared receive queue.
	MaxCQDepth    = 1 << 22
	MaxSGE        = 32
	MaxInline     = 1024
	MaxQPs        = 1 << 16 // Of one connection.
	MaxGIDs       = 64
	MaxReads      = 128

	MaxGroups       = 256 // Multicast groups.
	MaxGroupMembers = 256 // QPs in one group, on each worker.
)

// What one user may have on all devices of a daemon together, as far as ibv_query_device tells.
const (
	UserQPs  = 1 << 15
	UserSRQs = 1 << 12
	UserAHs  = 1 << 16
	UserMWs  = 1 << 16
	UserMRs  = 1 << 18
	UserCQs  = 1 << 15
	UserPDs  = 1 << 16
)
