package abi

import (
	"net/netip"

	"github.com/rxed/rxed/transport/ib"
)

// The calls of the connection manager. They act on IDs, as librdmacm's do, and none of them waits
// for the network: outcomes arrive as a [CMEvent] on the ID's channel, possibly before the call's
// own reply. A call that the ID's state does not allow fails with EINVAL.
//
// The manager never touches a QP, and knows one only by its number. The client moves it with the
// attributes that CMQPAttr gives:
//
//	active                                 passive
//	CMCreate                               CMCreate, CMBind, CMListen
//	CMResolveAddr  -> CMAddrResolved
//	CMResolveRoute -> CMRouteResolved
//	QP to INIT, CMConnect                  -> CMConnectRequest
//	                                       CMCreate, CMTakeRequest
//	-> CMConnectResponse                   QP to INIT, RTR and RTS, CMAccept
//	QP to INIT, RTR and RTS, CMEstablish   -> CMEstablished
//	QP to ERR, CMDisconnect                -> CMDisconnected
//	-> CMDisconnected, CMTimewaitExit      QP to ERR, CMDisconnect -> CMTimewaitExit
//
// On an ID of type UD, CMConnect asks for the QP behind a port (SIDR) and ends with CMEstablished
// or CMUnreachable, and the passive side gets no event after CMAccept or CMReject.
//
// Destroy ends an ID in any state: the peer is rejected or disconnected, a listener's untaken
// requests are rejected, and groups are left. Events already sent still arrive, so a client skips
// those whose handle it does not know.
var (
	CMCreate = define[CMCreateRequest, Object](64, "CMCreate")
	// CMBind fails with EADDRINUSE, with EADDRNOTAVAIL for an address that is neither a wildcard,
	// the device's nor a loopback address, and with EACCES for a port below 1024 unless the client
	// is root or the daemon's user. Port 0 picks a free one.
	CMBind = define[CMBindRequest, CMInfo](65, "CMBind")
	// CMResolveAddr binds the ID if need be, and ends with CMAddrResolved or, within about three
	// seconds, CMAddrError. A wildcard or loopback destination is the device itself.
	CMResolveAddr = define[CMResolveRequest, Empty](66, "CMResolveAddr")
	// CMResolveRoute ends with CMRouteResolved.
	CMResolveRoute = define[Object, Empty](67, "CMResolveRoute")
	// CMListen binds an unbound ID to the IPv4 wildcard and a free port.
	CMListen = define[CMListenRequest, CMInfo](68, "CMListen")
	// CMTakeRequest answers every CMConnectRequest event, and frees its place in the backlog. It
	// fails with ECONNABORTED if the peer has given up or the request is gone: the client then
	// destroys the new ID and skips the event.
	CMTakeRequest = define[CMTake, CMInfo](69, "CMTakeRequest")
	CMQuery       = define[Object, CMInfo](70, "CMQuery")
	// CMQPAttr returns what takes a QP of the ID's type to INIT, RTR or RTS, as a request for
	// ModifyQP that lacks only the QP. On a connected type, RTR and RTS need the peer's request or
	// response, and INIT grants the peer rights only from then on: so repeat INIT before RTR.
	CMQPAttr  = define[CMQPAttrRequest, ModifyRequest](71, "CMQPAttr")
	CMConnect = define[CMParamsRequest, Empty](72, "CMConnect")
	// CMAccept and CMEstablish fail with ECONNABORTED if the peer has given up meanwhile.
	CMAccept = define[CMParamsRequest, Empty](73, "CMAccept")
	// CMReject refuses a request or a response. Of the parameters it reads the private data.
	CMReject = define[CMParamsRequest, Empty](74, "CMReject")
	// CMEstablish confirms a CMConnectResponse. No event follows on this side.
	CMEstablish = define[Object, Empty](75, "CMEstablish")
	// CMNotify says that data has arrived on an accepted connection, which brings CMEstablished
	// without waiting for the peer's confirmation. It fails with EISCONN if that has come.
	CMNotify = define[Object, Empty](76, "CMNotify")
	// CMDisconnect also succeeds on a connection that has already ended.
	CMDisconnect = define[Object, Empty](77, "CMDisconnect")
	// CMJoin needs a UD ID that is bound to one address or resolved, and ends with CMMulticastJoin.
	// The client attaches its QP to the event's Path.Dest, unless it only sends.
	CMJoin  = define[CMGroupRequest, Empty](78, "CMJoin")
	CMLeave = define[CMGroupRequest, Empty](79, "CMLeave")
	// CMMigrate moves an ID to another channel, and repeats there the events that the client has
	// not seen. The client skips an event that is on another channel than its ID is now, or whose
	// Serial is not above the last that it has seen of the ID.
	CMMigrate   = define[CMMigrateRequest, Empty](80, "CMMigrate")
	CMSetOption = define[CMOptionRequest, Empty](81, "CMSetOption")
)

// A CMSpace is a port space. Each has its own ports, which are not the kernel's.
type CMSpace uint16

// The port spaces, with librdmacm's values.
const (
	CMSpaceTCP CMSpace = 0x0106
	CMSpaceUDP CMSpace = 0x0111
	CMSpaceIB  CMSpace = 0x013f
)

// The limits and constants of the connection manager.
const (
	CMMaxBacklog = 1024
	CMQKey       = 0x01234567 // Of UD QPs and of groups.

	// The most private data in each message. No length travels, so the peer gets exactly this
	// much, padded with zeros.
	CMConnectData      = 56
	CMAcceptData       = 196
	CMRejectData       = 148
	CMLookupData       = 180 // CMConnect on UD,
	CMLookupAnswerData = 136 // and CMAccept and CMReject there.
)

// A CMAddress is an IP address and a port.
type CMAddress struct {
	IP      GID    // IPv4 is in its mapped form, the wildcard too.
	Port    uint16 // In host byte order.
	Version uint8  // 4, 6, or 0 for no address.
	_       [1]byte
}

// CMAddressOf converts an address, and drops its zone.
func CMAddressOf(a netip.AddrPort) CMAddress {
	switch ip := a.Addr().Unmap(); {
	case ip.Is4():
		return CMAddress{IP: GIDOf(ip), Port: a.Port(), Version: 4}
	case ip.Is6():
		return CMAddress{IP: GIDOf(ip), Port: a.Port(), Version: 6}
	}
	return CMAddress{}
}

// AddrPort is the reverse of CMAddressOf.
func (a CMAddress) AddrPort() netip.AddrPort {
	if a.Version == 0 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(netip.AddrFrom16(a.IP).Unmap(), a.Port)
}

// CMCreateRequest asks for an ID.
type CMCreateRequest struct {
	Channel Handle // Where its events go; 0 is the connection's own channel.
	Space   CMSpace
	// Type counts only in CMSpaceIB: the TCP space is RC and the UDP space UD. An XRC initiator
	// connects to an XRC target. A listener of type 0 takes requests of every type.
	Type ib.QPType
	_    [1]byte
}

// CMBindRequest gives an ID its local address.
type CMBindRequest struct {
	ID      Handle
	Address CMAddress
}

// CMResolveRequest names the peer. Source may be none, and is ignored if the ID is bound.
type CMResolveRequest struct {
	ID           Handle
	Source, Dest CMAddress
}

// CMListenRequest bounds the requests that are not yet taken. Any more get no answer, and come again.
type CMListenRequest struct {
	ID      Handle
	Backlog uint32 // 0, or more than CMMaxBacklog, is CMMaxBacklog.
}

// CMTake turns an ID that is fresh from CMCreate into the passive end of a request. The ID keeps
// its channel, and gets the request's space and type.
type CMTake struct {
	ID       Handle // 0 rejects the request, for a client that cannot make an ID.
	Listener Handle
	Request  uint32 // From the event.
}

// CMInfo describes an ID. What is not known yet is zero.
type CMInfo struct {
	Local, Remote CMAddress
	Source        GID  // Known once the ID is bound to one address, and Path.SourceIndex with it.
	Path          Path // To the peer.
	MTU           ib.MTU
	Space         CMSpace
	Type          ib.QPType
	ACKTimeout    uint8 // The packet lifetime of a path record is one less.
}

// CMQPAttrRequest names the state that a QP is to enter.
type CMQPAttrRequest struct {
	ID    Handle
	State ib.QPState
	_     [3]byte
}

// CMParams is what one end tells the other. In an event it is the peer's, with the two read depths
// swapped so that they are from the reader's point of view, as in librdmacm.
type CMParams struct {
	QPN          ib.QPN
	QKey         ib.QKey // On UD. In CMAccept, 0 is CMQKey.
	MaxPeerReads uint8   // responder_resources, up to MaxReads.
	MaxReads     uint8   // initiator_depth, likewise.
	RetryCount   uint8   // For both ends, from CMConnect. Above 7 is 7.
	RNRRetry     uint8   // For the other end. Above 7 is 7.
	FlowControl  bool
	SRQ          bool
	DataLength   uint8
	_            [1]byte
	Data         [CMAcceptData]byte // Private data.
}

// CMParamsRequest connects, accepts or rejects.
type CMParamsRequest struct {
	ID     Handle
	Reason uint32 // Of CMReject. 0 is 28, "refused by the application".
	Params CMParams
}

// CMGroupRequest names a multicast group. CMLeave reads only ID and Group.
type CMGroupRequest struct {
	Context  uint64 // Comes back in the event.
	ID       Handle
	Group    GID
	SendOnly bool
	_        [3]byte
}

// CMMigrateRequest names an ID's new channel.
type CMMigrateRequest struct {
	ID      Handle
	Channel Handle
	Seen    uint32 // The Serial of the ID's last event that the client has taken, or 0.
}

// A CMOption is a setting of an ID.
type CMOption uint32

// The options, with librdmacm's values. A listener's requests start with its TOS and ACK timeout.
const (
	CMOptionTOS        CMOption = iota // The traffic class.
	CMOptionReuse                      // Before binding: share the port with others that do not listen.
	CMOptionV6Only                     // Before listening: the IPv6 wildcard does not take IPv4.
	CMOptionACKTimeout                 // As in QPAttr. The default is 17, or the request's.
)

// CMOptionNoListenerRetries is rxed's own option: how many times, up to 7, a connection request that finds no
// listener is repeated 50 ms later. Some programs tell their peer to connect just before they listen.
const CMOptionNoListenerRetries CMOption = 256

// CMOptionFollowQP is rxed's own too, for an ID that is connected. Its value is the handle of the QP.
// When that fails, is reset or is destroyed, the ID gets CMQPStopped and disconnects.
const CMOptionFollowQP CMOption = 257

// CMQPStopped is an event that only CMOptionFollowQP brings.
const CMQPStopped CMEventType = 128

// CMOptionRequest sets an option. An unknown one fails with ENOSYS.
type CMOptionRequest struct {
	ID     Handle
	Option CMOption
	Value  uint32
}

// EventCM is the kind of a [CMEvent].
const EventCM EventKind = 16

// A CMEventType says what has happened to an ID.
type CMEventType uint8

// The types of event, with librdmacm's values. Those left out never happen.
const (
	CMAddrResolved CMEventType = 0
	// CMAddrError has a negative errno as its status. Params.Data then holds a line for people,
	// padded with zeros, though DataLength is 0. The ID stays bound and may try again.
	CMAddrError       CMEventType = 1
	CMRouteResolved   CMEventType = 2
	CMConnectRequest  CMEventType = 4 // On the listener. Has Request and Params.
	CMConnectResponse CMEventType = 5 // Has Params.
	// CMUnreachable has the status -ETIMEDOUT, or on UD that of the peer's answer, with its
	// private data: 1 for no listener, 2 for rejected, 3 for a full backlog.
	CMUnreachable CMEventType = 7
	// CMRejected has the reason as its status, and private data: 3 for a full backlog, 8 for no
	// listener, 28 for refused by the application.
	CMRejected CMEventType = 8
	// CMEstablished has Path and Params on UD.
	CMEstablished CMEventType = 9
	// CMDisconnected has the status -ETIMEDOUT if the peer never answered CMDisconnect.
	CMDisconnected  CMEventType = 10
	CMMulticastJoin CMEventType = 12 // Has Context, Path, and the QPN and Q_Key in Params.
	// CMTimewaitExit says that the QP may be used again. It comes only after CMDisconnect.
	CMTimewaitExit CMEventType = 15
)

// A CMEvent is one message on an event channel.
type CMEvent struct {
	Kind    EventKind
	Type    CMEventType
	_       [2]byte
	Handle  Handle
	Context uint64
	Serial  uint32 // Counts the ID's events from 1.
	Status  int32
	Request uint32
	Path    Path // For an address handle.
	Params  CMParams
}
