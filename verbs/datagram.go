package verbs

import (
	"net/netip"

	"github.com/rxed/rxed/internal/abi"
)

// An AH is an address handle: a resolved path for datagrams.
type AH struct{ ref }

// A Destination is where a datagram goes. For a multicast group the QPN is MulticastQPN.
type Destination struct {
	AH   *AH
	QPN  QPN
	QKey QKey // With the top bit set, it stands for the sending QP's own.
}

// CreateAH resolves a path to a host or a multicast group, which may take a few seconds.
func (pd *PD) CreateAH(p Path) (*AH, error) {
	d := pd.dev
	path, err := d.resolvePath(p)
	var reply abi.Object
	if err == nil {
		reply, err = abi.CreateAH.Do(d.conn, abi.AHRequest{PD: pd.handle, Path: path})
	}
	if err != nil {
		return nil, d.wrap("create AH", err)
	}
	return adopt(d, reply.Handle, &AH{ref{dev: d, handle: reply.Handle}})
}

// Close frees the handle. Datagrams that use it must have completed.
func (ah *AH) Close() error { return ah.destroy("close AH") }

// ReplyPath returns the path back to the sender of a datagram, given the header area that its
// receive starts with.
func ReplyPath(area [GRHSize]byte) Path {
	var p Path
	if area[0]>>4 == 6 {
		p.Dest, p.Source = netip.AddrFrom16([16]byte(area[8:])), netip.AddrFrom16([16]byte(area[24:]))
	} else {
		p.Dest, p.Source = netip.AddrFrom4([4]byte(area[32:])), netip.AddrFrom4([4]byte(area[36:]))
	}
	if p.Source.IsMulticast() {
		p.Source = netip.Addr{}
	}
	return p
}

// AttachMulticast makes a UD QP receive what is sent to a group, by itself too. The device joins
// the group on the network. The QP cannot be closed until it is detached.
func (qp *QP) AttachMulticast(group netip.Addr) error {
	err := qp.changeMembership(abi.AttachMulticast, group)
	return qp.explain("attach to a multicast group", err)
}

// DetachMulticast undoes AttachMulticast.
func (qp *QP) DetachMulticast(group netip.Addr) error {
	err := qp.changeMembership(abi.DetachMulticast, group)
	return qp.explain("detach from a multicast group", err)
}

func (qp *QP) changeMembership(call abi.Call[abi.MulticastRequest, abi.Empty], group netip.Addr) error {
	_, err := qp.dev.sourceInZone(netip.Addr{}, group)
	if err == nil {
		_, err = call.Do(qp.dev.conn, abi.MulticastRequest{QP: qp.handle, Group: abi.GIDOf(group)})
	}
	return err
}
