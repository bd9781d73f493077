package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
)

// ConnConfig adjusts one end of a connection. The zero value is fine.
type ConnConfig struct {
	// PrivateData goes to the peer's program: up to 56 bytes from [QP.Dial], and up to 196 from
	// [ConnRequest.Accept]. No length travels, so it arrives padded with zeros.
	PrivateData []byte
	// MaxReads bounds the READs and atomics that are outstanding in each direction. The smaller of
	// the two ends' values holds. 0 is 16.
	MaxReads int
	// Timeout is as in [QPAttr]. 0 is 17 (0.54 s) when dialing, and the peer's when accepting.
	Timeout      uint8
	TrafficClass uint8
	// Source is the address to dial from. If it is zero, the GID most like the peer's is used.
	Source netip.Addr
}

// check returns what a QP offers its peer.
func (c *ConnConfig) check(qp *QP, dataLimit int) (abi.CMParams, error) {
	if c.MaxReads < 0 || c.MaxReads > abi.MaxReads {
		return abi.CMParams{}, invalid(fmt.Sprintf("MaxReads is %d; use 1 to %d", c.MaxReads, abi.MaxReads))
	}
	if attr, err := qp.Query(); err != nil || attr.State > StateInit {
		return abi.CMParams{}, cmp.Or(err, invalid(fmt.Sprintf("the QP is in %v; use a new one, or move it to RESET", attr.State)))
	}
	reads := uint8(cmp.Or(c.MaxReads, defaultReads))
	p := abi.CMParams{QPN: qp.number, MaxReads: reads, MaxPeerReads: reads, RetryCount: maxRetries, RNRRetry: maxRetries, SRQ: qp.config.SRQ != nil}
	return p, checkData(c.PrivateData, dataLimit)
}

// Dial connects an RC, UC or XRC initiator QP to the listener at "host:port", and returns when it
// is in RTS. Receives that are posted before the call are there before the peer can send.
//
// A refusal is a [*RejectError]. A host that is down fails with EHOSTUNREACH within seconds, and
// one that stays silent with ETIMEDOUT after 17 s. After these, the QP can dial again. A failure
// that comes after the peer has accepted may leave it in StateError, with its receives flushed.
func (qp *QP) Dial(ctx context.Context, address string, c ConnConfig) (*Conn, error) {
	conn, err := qp.dial(ctx, address, &c)
	return conn, qp.dev.wrap("dial "+address, err)
}

func (qp *QP) dial(ctx context.Context, address string, c *ConnConfig) (_ *Conn, err error) {
	if qp.config.Type == UD {
		return nil, invalid("a UD QP has no connection; use PD.Lookup")
	}
	offer, err := c.check(qp, abi.CMConnectData)
	if err = cmp.Or(err, checkContext(ctx)); err != nil {
		return nil, err
	}
	id, err := qp.dev.reach(ctx, qp.config.Type, address, c)
	if err != nil {
		return nil, err
	}
	defer id.closeIf(&err)
	info, err := abi.CMQuery.Do(qp.dev.conn, abi.Object{Handle: id.handle})
	if err != nil {
		return nil, err
	}
	ends, err := qp.dev.endpointsOf(&info)
	if err != nil {
		return nil, err
	}
	if err = id.tell(abi.CMConnect, offer, c.PrivateData); err != nil {
		return nil, err
	}
	response, err := id.await(ctx, abi.CMConnectResponse)
	if err != nil {
		return nil, err
	}
	if err = id.ready(qp, offer); err != nil {
		return nil, err
	}
	if err = id.call(abi.CMEstablish); err != nil {
		qp.flush() // It is live, and no Conn will ever stop it.
		return nil, err
	}
	return newConn(id, qp, ends, privateData(&response)), nil
}

// ready takes a QP to RTS, with no more READs than this end has offered.
func (id *cmID) ready(qp *QP, offer abi.CMParams) error {
	for _, state := range []QPState{StateInit, StateRTR, StateRTS} {
		r, err := abi.CMQPAttr.Do(id.dev.conn, abi.CMQPAttrRequest{ID: id.handle, State: state})
		if err == nil {
			r.QP = qp.on(id.dev)
			r.Attr.MaxReads, r.Attr.MaxPeerReads = min(r.Attr.MaxReads, offer.MaxReads), min(r.Attr.MaxPeerReads, offer.MaxPeerReads)
			_, err = abi.ModifyQP.Do(id.dev.conn, r)
		}
		if err != nil {
			if state == StateRTS { // In RTR it serves the peer already.
				qp.flush()
			}
			return err
		}
	}
	return nil
}

func (qp *QP) flush() {
	_ = qp.modify(QPAttr{State: StateError}, AttrState) // It fails only if the QP is closed or reset.
}

// A Conn is a connection that the connection manager has made between two QPs. When it ends, from
// either side or because the peer's process has died, its QP goes to StateError and flushes.
// It also ends, at both sides, when a QP fails, is reset or is closed.
type Conn struct {
	id   *cmID
	qp   *QP
	ends endpoints
	data []byte

	disconnecting atomic.Bool // Only the peer's answer is to end it, not the flush of its QP.
	stopWatching  context.CancelFunc
	done          chan struct{}
}

func newConn(id *cmID, qp *QP, ends endpoints, data []byte) *Conn {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Conn{id: id, qp: qp, ends: ends, data: data, stopWatching: cancel, done: make(chan struct{})}
	qp.zone.Store(new(cmp.Or(ends.remote.Addr().Zone(), ends.local.Addr().Zone())))
	qp.connMu.Lock()
	qp.conn = c
	qp.connMu.Unlock()
	go c.watch(ctx)
	// A daemon from before this option refuses it with ENOSYS, and then a QP's failure goes unnoticed.
	_, err := abi.CMSetOption.Do(id.dev.conn, abi.CMOptionRequest{ID: id.handle, Option: abi.CMOptionFollowQP, Value: uint32(qp.handle)})
	if errors.Is(err, ErrInvalid) { // The QP has been closed meanwhile.
		c.abort()
	}
	return c
}

// watch waits for the end of the connection. Whatever comes is that.
func (c *Conn) watch(ctx context.Context) {
	defer close(c.done)
	defer c.stopWatching()
	for {
		e, _ := c.id.await(ctx, abi.CMDisconnected)
		if e.Type != abi.CMQPStopped || !c.disconnecting.Load() {
			c.releaseQP()
			return
		}
	}
}

// releaseQP flushes the QP, unless it has left this connection: it may be in another by now.
func (c *Conn) releaseQP() {
	qp := c.qp
	qp.connMu.Lock()
	defer qp.connMu.Unlock()
	if qp.conn == c {
		qp.conn = nil
		qp.flush()
	}
}

// abort ends a connection whose QP has stopped. The peer is told before it can hear from that QP anew.
func (c *Conn) abort() {
	_ = c.id.call(abi.CMDisconnect) // It fails only if the connection has ended already.
	c.stopWatching()
	<-c.done
}

// stop runs a call that flushes, resets or destroys the QP, and then ends its connection, if it has one.
func (qp *QP) stop(call func() error) error {
	qp.connMu.Lock()
	var ended *Conn
	err := call()
	if err == nil {
		ended, qp.conn = qp.conn, nil
	}
	qp.connMu.Unlock()
	if ended != nil {
		ended.abort()
	}
	return err
}

// LocalAddr returns this end's address. A link-local one has its zone, as the peer's has.
func (c *Conn) LocalAddr() netip.AddrPort { return c.ends.local }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.ends.remote }

// PrivateData returns what the peer has sent when it dialed or accepted, padded with zeros.
func (c *Conn) PrivateData() []byte { return c.data }

// Done returns a channel that is closed once the connection has ended and the QP has flushed,
// or has been reset or closed.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Disconnect ends the connection, and waits until the peer has confirmed that or has been silent
// for too long. Sends that have not completed may be lost. Close must still be called.
func (c *Conn) Disconnect(ctx context.Context) error {
	if err := checkContext(ctx); err != nil {
		return c.id.dev.wrap("disconnect", err)
	}
	select {
	case <-c.done:
		return nil
	default:
	}
	c.disconnecting.Store(true)
	c.releaseQP()
	if err := c.id.call(abi.CMDisconnect); err != nil && !errors.Is(err, ErrInvalid) { // That is from a Close.
		return c.id.dev.wrap("disconnect", err)
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends the connection without waiting for the peer, whom the device goes on to tell. The QP
// stays the caller's to close, or to reset and use again.
func (c *Conn) Close() error {
	c.releaseQP() // Before the peer hears, so that nothing is delivered afterwards.
	err := c.id.close()
	if err == nil {
		<-c.done
	}
	return err
}
