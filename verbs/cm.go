package verbs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
)

// DefaultQKey is the Q_Key of multicast groups, and the one that librdmacm gives its UD QPs.
const DefaultQKey QKey = abi.CMQKey

// A RejectReason says why a peer has refused a connection. The values are InfiniBand's.
type RejectReason uint16

// The usual reasons.
const (
	RejectBusy          RejectReason = 3 // The peer has no room. A full backlog only delays a request.
	RejectNoListener    RejectReason = 8
	RejectWrongType     RejectReason = 9  // The listener is for another type of QP.
	RejectStale         RejectReason = 10 // The peer took the QP to be connected still.
	RejectMTU           RejectReason = 26
	RejectByApplication RejectReason = 28
)

func (r RejectReason) String() string {
	switch r {
	case RejectBusy:
		return "the peer has no room for the request, as when its backlog is full; try again"
	case RejectNoListener:
		return "nothing listens on that port; check the address, and start the server"
	case RejectWrongType:
		return "the listener is for another type of QP; use the server's"
	case RejectStale:
		return "the peer had an old connection to this QP, which it has now dropped; try again"
	case RejectMTU:
		return "the peer takes no path MTU that this end can offer; check the MTU of both interfaces, and what else limits it (rxe doctor)"
	case RejectByApplication:
		return "the peer's program has rejected it"
	}
	return fmt.Sprintf("the peer gives reason %d", uint16(r))
}

// A RejectError is a peer's refusal. It wraps [syscall.ECONNREFUSED].
type RejectError struct {
	Reason      RejectReason
	PrivateData []byte // Padded with zeros.
}

func (e *RejectError) Error() string { return "connection refused: " + e.Reason.String() }
func (e *RejectError) Unwrap() error { return syscall.ECONNREFUSED }

// A cmID is an ID of the device's connection manager.
type cmID struct {
	ref
	events chan abi.CMEvent
	closed chan struct{}
}

// connectionEvents is more than a connection has in its whole life.
const connectionEvents = 8

// newID makes an ID that has room for so many unread events. RC and UD use the ports that
// librdmacm's programs use by default. The other types have to use the IB port space.
func (d *Device) newID(t QPType, events int) (*cmID, error) {
	request := abi.CMCreateRequest{Space: abi.CMSpaceIB, Type: t}
	switch t {
	case RC:
		request.Space = abi.CMSpaceTCP
	case UD:
		request.Space = abi.CMSpaceUDP
	default:
	}
	reply, err := abi.CMCreate.Do(d.conn, request)
	if err != nil {
		return nil, err
	}
	return adopt(d, reply.Handle, &cmID{ref{dev: d, handle: reply.Handle}, make(chan abi.CMEvent, events), make(chan struct{})})
}

func (id *cmID) hear(message []byte) {
	select {
	case id.events <- abi.Decode[abi.CMEvent](message):
	default: // There is room for all that the daemon can send.
	}
}

func (id *cmID) free() { close(id.closed) }

func (id *cmID) close() error { return id.destroy("close connection") }

// closeIf closes the ID if the function that made it is failing.
func (id *cmID) closeIf(err *error) {
	if *err != nil {
		_ = id.close() // The first error is the one to report.
	}
}

// call makes a call that names nothing but the ID.
func (id *cmID) call(c abi.Call[abi.Object, abi.Empty]) error {
	_, err := c.Do(id.dev.conn, abi.Object{Handle: id.handle})
	return err
}

// tell connects, accepts or rejects.
func (id *cmID) tell(c abi.Call[abi.CMParamsRequest, abi.Empty], p abi.CMParams, data []byte) error {
	p.DataLength = uint8(copy(p.Data[:], data))
	_, err := c.Do(id.dev.conn, abi.CMParamsRequest{ID: id.handle, Params: p})
	return err
}

func checkData(data []byte, limit int) error {
	if len(data) > limit {
		return invalid(fmt.Sprintf("the private data has %d bytes; this message takes up to %d", len(data), limit))
	}
	return nil
}

func checkContext(ctx context.Context) error {
	if ctx == nil {
		return invalid("the context is nil; pass context.Background() to wait without limit")
	}
	return nil
}

func checkQP(qp *QP) error {
	if qp == nil {
		return invalid("the QP is nil; make one with CreateQP")
	}
	return nil
}

// await returns the ID's next event, or as an error what has come in place of the one wanted.
func (id *cmID) await(ctx context.Context, want abi.CMEventType) (e abi.CMEvent, err error) {
	select {
	case e = <-id.events:
	case <-id.closed:
		return e, ErrClosed
	case <-id.dev.gone:
		return e, id.dev.whyGone()
	case <-ctx.Done():
		return e, ctx.Err()
	}
	switch {
	case e.Type == want:
		return e, nil
	case e.Type == abi.CMAddrError:
		return e, &abi.Error{Errno: syscall.Errno(-e.Status), Text: string(bytes.TrimRight(e.Params.Data[:], "\x00"))}
	case e.Type == abi.CMRejected:
		return e, &RejectError{RejectReason(e.Status), privateData(&e)}
	case e.Type == abi.CMUnreachable && e.Status > 0:
		return e, &RejectError{lookupReason(e.Status), privateData(&e)}
	case e.Type == abi.CMUnreachable:
		return e, &abi.Error{Errno: syscall.ETIMEDOUT, Text: "the peer does not answer; check that it runs rxed or has a RoCE device, and that UDP port 4791 reaches it"}
	}
	return e, &abi.Error{Errno: syscall.ECONNABORTED, Text: "the peer has given up the connection; it has to connect again"}
}

// lookupReason translates the status of a SIDR reply.
func lookupReason(status int32) RejectReason {
	switch status {
	case 1:
		return RejectNoListener
	case 3:
		return RejectBusy
	}
	return RejectByApplication
}

func privateData(e *abi.CMEvent) []byte { return bytes.Clone(e.Params.Data[:e.Params.DataLength]) }

// lookupAddress turns "host:port" into addresses, IPv4 first. An empty host is the wildcard.
func lookupAddress(ctx context.Context, address string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(address)
	if err != nil {
		return nil, invalid(fmt.Sprintf("%v; write it as host:port", err))
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, invalid(fmt.Sprintf("%v; use a port from 0 to 65535", err))
	}
	if ip, err := netip.ParseAddr(cmp.Or(host, "::")); err == nil { // The resolver would add 0.0.0.0 to ::.
		return []netip.AddrPort{netip.AddrPortFrom(ip.Unmap(), uint16(port))}, nil
	}
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	var v4, v6 []netip.AddrPort
	for _, ip := range ips {
		if a := netip.AddrPortFrom(ip.Unmap(), uint16(port)); a.Addr().Is4() {
			v4 = append(v4, a)
		} else {
			v6 = append(v6, a)
		}
	}
	return append(v4, v6...), err
}

// reach returns an ID that is ready to connect to the first of a host's addresses that the device
// has a way to.
func (d *Device) reach(ctx context.Context, t QPType, address string, c *ConnConfig) (*cmID, error) {
	candidates, first := lookupAddress(ctx, address)
	for _, dest := range candidates {
		id, err := d.resolve(ctx, t, dest, c)
		if err == nil {
			return id, nil
		}
		first = cmp.Or(first, err)
		if !errors.Is(err, syscall.ENETUNREACH) && !errors.Is(err, syscall.EHOSTUNREACH) {
			break
		}
	}
	return nil, first
}

func (d *Device) resolve(ctx context.Context, t QPType, dest netip.AddrPort, c *ConnConfig) (_ *cmID, err error) {
	source, err := d.sourceInZone(c.Source, dest.Addr())
	if err != nil {
		return nil, err
	}
	id, err := d.newID(t, connectionEvents)
	if err != nil {
		return nil, err
	}
	defer id.closeIf(&err)
	if err = id.configure(c); err != nil {
		return nil, err
	}
	request := abi.CMResolveRequest{ID: id.handle, Source: abi.CMAddressOf(netip.AddrPortFrom(source, 0)), Dest: abi.CMAddressOf(dest)}
	if _, err = abi.CMResolveAddr.Do(d.conn, request); err != nil {
		return nil, err
	}
	if _, err = id.await(ctx, abi.CMAddrResolved); err != nil {
		return nil, err
	}
	if err = id.call(abi.CMResolveRoute); err != nil {
		return nil, err
	}
	_, err = id.await(ctx, abi.CMRouteResolved)
	return id, err
}

// configure sets the options that differ from the defaults.
func (id *cmID) configure(c *ConnConfig) error {
	for option, value := range map[abi.CMOption]uint8{abi.CMOptionTOS: c.TrafficClass, abi.CMOptionACKTimeout: c.Timeout} {
		if value == 0 {
			continue
		}
		if _, err := abi.CMSetOption.Do(id.dev.conn, abi.CMOptionRequest{ID: id.handle, Option: option, Value: uint32(value)}); err != nil {
			return err
		}
	}
	return nil
}
