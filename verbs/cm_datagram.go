package verbs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/rxed/rxed/internal/abi"
)

// Lookup asks the UD listener at "host:port" where to send datagrams, with up to 180 bytes of
// private data, and returns the listener's private data too. The caller closes the destination's
// address handle. Errors are as for [QP.Dial].
func (pd *PD) Lookup(ctx context.Context, address string, privateData []byte) (Destination, []byte, error) {
	to, answer, err := pd.lookup(ctx, address, privateData)
	return to, answer, pd.dev.wrap("look up "+address, err)
}

func (pd *PD) lookup(ctx context.Context, address string, data []byte) (to Destination, answer []byte, err error) {
	if err = cmp.Or(checkContext(ctx), checkData(data, abi.CMLookupData)); err != nil {
		return to, nil, err
	}
	id, err := pd.dev.reach(ctx, UD, address, &ConnConfig{})
	if err != nil {
		return to, nil, err
	}
	defer func() { _ = id.close() }() // Nothing of it is needed afterwards.
	if err = id.tell(abi.CMConnect, abi.CMParams{}, data); err != nil {
		return to, nil, err
	}
	e, err := id.await(ctx, abi.CMEstablished)
	if err != nil {
		return to, nil, err
	}
	to, err = pd.destinationOf(&e)
	return to, privateData(&e), err
}

func (pd *PD) destinationOf(e *abi.CMEvent) (Destination, error) {
	d := pd.dev
	reply, err := abi.CreateAH.Do(d.conn, abi.AHRequest{PD: pd.handle, Path: e.Path})
	if err != nil {
		return Destination{}, err
	}
	ah, err := adopt(d, reply.Handle, &AH{ref{dev: d, handle: reply.Handle}})
	return Destination{ah, e.Params.QPN, e.Params.QKey}, err
}

// A Group is a QP's membership of a multicast group.
type Group struct {
	To Destination // Where datagrams for the group go.

	id   *cmID
	qp   *QP
	addr netip.Addr
}

// Join makes a UD QP of the domain a member of a multicast group, as rdma_join_multicast does.
// The QP's Q_Key must be [DefaultQKey]. It cannot be closed before the group is.
func (pd *PD) Join(ctx context.Context, qp *QP, group netip.Addr) (*Group, error) {
	g, err := pd.join(ctx, qp, group.Unmap())
	return g, pd.dev.wrap(fmt.Sprint("join ", group), err)
}

func (pd *PD) join(ctx context.Context, qp *QP, group netip.Addr) (_ *Group, err error) {
	if err = cmp.Or(checkContext(ctx), checkQP(qp)); err != nil {
		return nil, err
	}
	attr, err := qp.Query()
	switch {
	case err != nil:
		return nil, err
	case !group.IsMulticast():
		return nil, invalid("that is not a multicast address; use one in 224.0.0.0/4 or ff00::/8")
	case qp.config.Type != UD || attr.QKey != DefaultQKey:
		return nil, invalid("the QP would receive nothing; use a UD QP whose QKey is DefaultQKey")
	}
	id, err := pd.dev.resolve(ctx, UD, netip.AddrPortFrom(group, 0), &ConnConfig{})
	if err != nil {
		return nil, err
	}
	defer id.closeIf(&err)
	if _, err = abi.CMJoin.Do(pd.dev.conn, abi.CMGroupRequest{ID: id.handle, Group: abi.GIDOf(group)}); err != nil {
		return nil, err
	}
	e, err := id.await(ctx, abi.CMMulticastJoin)
	if err != nil {
		return nil, err
	}
	to, err := pd.destinationOf(&e)
	if err != nil {
		return nil, err
	}
	if err = qp.AttachMulticast(group); err != nil {
		return nil, errors.Join(err, to.AH.Close())
	}
	return &Group{to, id, qp, bare(group)}, nil
}

// Close leaves the group. Datagrams to it must have completed.
func (g *Group) Close() error {
	select {
	case <-g.id.closed:
		return nil
	default:
	}
	err := g.qp.DetachMulticast(g.addr)
	if errors.Is(err, ErrDeviceLost) {
		err = nil
	}
	return errors.Join(err, g.To.AH.Close(), g.id.close())
}
