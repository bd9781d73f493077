package rdmanet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/rxed/rxed/verbs"
)

const (
	ringSize   = 512 << 10
	maxMessage = 64 << 10
	// maxSends is how many WRITEs are under way. Behind them, small writes merge in the ring.
	maxSends = 16
	// receives only carry immediate data. A peer that outruns them is held back by RNR NAKs.
	receives = 64
)

// greeting starts the private data of both ends. Its last byte is the version of the protocol.
const greeting = "rdmanet\x01"

var errForeignPeer = fmt.Errorf("the peer does not speak this version of rdmanet: %w; check the port", syscall.EPROTO)

var errNoDevice = fmt.Errorf("the device is nil: %w; open one with verbs.Open", verbs.ErrInvalid)

// A link is the RDMA side of a connection. It has a protection domain of its own, so that no other
// peer can reach its ring.
type link struct {
	cq      *verbs.CQ
	qp      *verbs.QP
	outMR   *verbs.MR
	inMR    *verbs.MR
	out, in []byte
	peer    verbs.Remote // The peer's ring, which out mirrors.
	conn    *verbs.Conn
	owned   []io.Closer // In the order of their making.
}

func newLink(dev *verbs.Device) (*link, error) {
	if dev == nil {
		return nil, errNoDevice
	}
	l := &link{}
	if err := l.build(dev); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *link) build(dev *verbs.Device) error {
	pd, err := dev.AllocPD()
	if err != nil {
		return err
	}
	l.owned = append(l.owned, pd)
	if l.outMR, l.out, err = l.newRing(pd, 0); err != nil {
		return err
	}
	if l.inMR, l.in, err = l.newRing(pd, verbs.AccessLocalWrite|verbs.AccessRemoteWrite); err != nil {
		return err
	}
	if l.cq, err = dev.CreateCQ(maxSends + receives); err != nil {
		return err
	}
	l.owned = append(l.owned, l.cq)
	if l.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: l.cq, SendDepth: maxSends, RecvDepth: receives, SignalAll: true}); err != nil {
		return err
	}
	l.owned = append(l.owned, l.qp)
	return l.postReceives(receives)
}

func (l *link) newRing(pd *verbs.PD, access verbs.Access) (*verbs.MR, []byte, error) {
	mr, err := pd.AllocMR(ringSize, access)
	if err != nil {
		return nil, nil, err
	}
	l.owned = append(l.owned, mr)
	ring, err := mapAgain(mr.Bytes())
	if err != nil {
		return nil, nil, err
	}
	l.owned = append(l.owned, ring)
	return mr, ring, nil
}

func (l *link) postReceives(n int) error {
	var empty [receives]verbs.RecvWR
	return l.qp.PostRecv(empty[:n]...)
}

// config returns this end's half of the handshake: where its ring is.
func (l *link) config() verbs.ConnConfig {
	ring := l.inMR.Remote()
	data := binary.BigEndian.AppendUint64([]byte(greeting), ring.Addr)
	return verbs.ConnConfig{PrivateData: binary.BigEndian.AppendUint32(data, uint32(ring.Key))}
}

// ringOf reads the peer's half. Private data is padded, so it is always long enough.
func ringOf(data []byte) (verbs.Remote, error) {
	if string(data[:len(greeting)]) != greeting {
		return verbs.Remote{}, errForeignPeer
	}
	data = data[len(greeting):]
	return verbs.Remote{Addr: binary.BigEndian.Uint64(data), Key: verbs.Key(binary.BigEndian.Uint32(data[8:]))}, nil
}

// send writes length bytes of the ring, which may be none, and delivers a signal behind them.
// The signal is also the ID of the request.
func (l *link) send(s signal, offset, length int) error {
	request := verbs.SendWR{ID: uint64(s), Op: verbs.OpWriteImm, Imm: uint32(s), Remote: l.peer.Add(offset)}
	if length > 0 {
		request.SGEs = []verbs.SGE{l.outMR.SGE(offset, length)}
	}
	return l.qp.PostSend(request)
}

func (l *link) close() (err error) {
	if l.conn != nil {
		err = l.conn.Close()
	}
	for _, o := range slices.Backward(l.owned) {
		err = errors.Join(err, o.Close())
	}
	return err
}
