package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
)

// A Listener takes requests on a port. Up to 1024 wait for Next, and any more ask again for 17 s.
type Listener struct {
	id   *cmID
	addr netip.AddrPort
}

// Listen takes requests for QPs of a type at "host:port": connections for RC, UC and XRCTarget,
// and lookups for UD. An empty host is every address of the device, and port 0 picks a free one.
// These are not the kernel's ports. RC and UD have their own, and UC and XRC share theirs.
func (d *Device) Listen(t QPType, address string) (*Listener, error) {
	l, err := d.listen(cmp.Or(t, RC), address)
	return l, d.wrap("listen on "+address, err)
}

func (d *Device) listen(t QPType, address string) (_ *Listener, err error) {
	if t == XRCInitiator {
		return nil, invalid("an XRC initiator dials; listen for XRCTarget")
	}
	local, err := lookupAddress(context.Background(), address)
	if err != nil {
		return nil, err
	}
	if _, err = d.sourceInZone(local[0].Addr(), netip.Addr{}); err != nil {
		return nil, err
	}
	id, err := d.newID(t, abi.CMMaxBacklog)
	if err != nil {
		return nil, err
	}
	defer id.closeIf(&err)
	if _, err = abi.CMBind.Do(d.conn, abi.CMBindRequest{ID: id.handle, Address: abi.CMAddressOf(local[0])}); err != nil {
		return nil, err
	}
	info, err := abi.CMListen.Do(d.conn, abi.CMListenRequest{ID: id.handle})
	if err != nil {
		return nil, err
	}
	ends, err := d.endpointsOf(&info)
	if err != nil {
		return nil, err
	}
	return &Listener{id, ends.local}, nil
}

// Addr returns the address that it listens on.
func (l *Listener) Addr() netip.AddrPort { return l.addr }

// Close rejects the requests that Next has not returned, and makes Next return [ErrClosed].
func (l *Listener) Close() error { return l.id.destroy("close listener") }

// Next waits for a request, which the caller must accept, answer or reject.
func (l *Listener) Next(ctx context.Context) (*ConnRequest, error) {
	if err := checkContext(ctx); err != nil {
		return nil, l.id.dev.wrap("take a request", err)
	}
	for {
		e, err := l.id.await(ctx, abi.CMConnectRequest)
		if err != nil {
			return nil, err
		}
		// The peer may have given up, or the listener been closed, since the event was sent.
		r, err := l.take(&e)
		if !errors.Is(err, syscall.ECONNABORTED) && !errors.Is(err, ErrInvalid) {
			return r, l.id.dev.wrap("take a request", err)
		}
	}
}

func (l *Listener) take(e *abi.CMEvent) (_ *ConnRequest, err error) {
	d, request := l.id.dev, abi.CMTake{Listener: l.id.handle, Request: e.Request}
	id, err := d.newID(RC, connectionEvents)
	if err != nil {
		_, _ = abi.CMTakeRequest.Do(d.conn, request) // This rejects it. The first error is the one to report.
		return nil, err
	}
	defer id.closeIf(&err)
	request.ID = id.handle
	info, err := abi.CMTakeRequest.Do(d.conn, request)
	if err != nil {
		return nil, err
	}
	ends, err := d.endpointsOf(&info)
	if err != nil {
		return nil, err
	}
	return &ConnRequest{id, info, ends, e.Params, privateData(e)}, nil
}

// A ConnRequest is a peer's request for a connection, or on UD for a QP to send to. The first call
// of Accept, Answer or Reject uses it up, and rejects it if the call fails.
type ConnRequest struct {
	id   *cmID // Nil once it is used up.
	info abi.CMInfo
	ends endpoints
	peer abi.CMParams
	data []byte
}

// LocalAddr returns the address that the peer has asked for.
func (r *ConnRequest) LocalAddr() netip.AddrPort { return r.ends.local }

// RemoteAddr returns the peer's address.
func (r *ConnRequest) RemoteAddr() netip.AddrPort { return r.ends.remote }

// PrivateData returns what the peer has sent along, padded with zeros.
func (r *ConnRequest) PrivateData() []byte { return r.data }

// settle uses the request up. The ID outlives f only if f keeps it.
func (r *ConnRequest) settle(verb string, f func(*cmID) (keep bool, err error)) error {
	id, operation := r.id, fmt.Sprintf("%s %v", verb, r.RemoteAddr())
	if id == nil {
		return fmt.Errorf("%s: %w", operation, invalid("the request has been accepted or rejected already"))
	}
	r.id = nil
	keep, err := f(id)
	if !keep {
		err = cmp.Or(err, id.close())
	}
	return id.dev.wrap(operation, err)
}

// Accept connects a QP of the listener's type to the peer, and returns when the peer is ready too.
// The peer may send before that, so post receives first.
func (r *ConnRequest) Accept(ctx context.Context, qp *QP, c ConnConfig) (conn *Conn, err error) {
	err = r.settle("accept", func(id *cmID) (bool, error) {
		if err := r.accept(ctx, id, qp, &c); err != nil {
			return false, err
		}
		conn = newConn(id, qp, r.ends, r.data)
		return true, nil
	})
	return conn, err
}

func (r *ConnRequest) accept(ctx context.Context, id *cmID, qp *QP, c *ConnConfig) error {
	if err := cmp.Or(checkContext(ctx), checkQP(qp)); err != nil {
		return err
	}
	if qp.config.Type != r.info.Type || r.info.Type == UD {
		return invalid(fmt.Sprintf("the request is for %v and the QP is %v; use a QP of the listener's type, and Answer for UD", r.info.Type, qp.config.Type))
	}
	offer, err := c.check(qp, abi.CMAcceptData)
	if err != nil {
		return err
	}
	offer.MaxReads, offer.MaxPeerReads = min(offer.MaxReads, r.peer.MaxReads), min(offer.MaxPeerReads, r.peer.MaxPeerReads)
	if err := id.configure(c); err != nil {
		return err
	}
	if err := id.ready(qp, offer); err != nil {
		return err
	}
	if err = id.tell(abi.CMAccept, offer, c.PrivateData); err == nil {
		_, err = id.await(ctx, abi.CMEstablished)
	}
	if err != nil { // The QP is live, and no Conn will ever stop it.
		qp.flush()
	}
	return err
}

// Answer tells a peer that has called [PD.Lookup] to send to a UD QP, whose Q_Key must not be 0.
// It takes up to 136 bytes of private data.
func (r *ConnRequest) Answer(qp *QP, privateData []byte) error {
	return r.settle("answer", func(id *cmID) (bool, error) {
		if err := checkQP(qp); err != nil {
			return false, err
		}
		attr, err := qp.Query()
		if err == nil && (r.info.Type != UD || qp.config.Type != UD || qp.dev != id.dev || attr.QKey == 0) {
			err = invalid("only a lookup can be answered, with a UD QP of this device that has a Q_Key; use Accept, or set QKey")
		}
		if err = cmp.Or(err, checkData(privateData, abi.CMLookupAnswerData)); err != nil {
			return false, err
		}
		return false, id.tell(abi.CMAccept, abi.CMParams{QPN: qp.number, QKey: attr.QKey}, privateData)
	})
}

// Reject refuses the request, with up to 148 bytes of private data, or 136 on UD.
func (r *ConnRequest) Reject(privateData []byte) error {
	return r.settle("reject", func(id *cmID) (bool, error) {
		err := checkData(privateData, abi.CMRejectData)
		if err == nil {
			err = id.tell(abi.CMReject, abi.CMParams{}, privateData)
		}
		if errors.Is(err, syscall.ECONNABORTED) {
			return false, nil // The peer was first.
		}
		return false, err
	})
}
