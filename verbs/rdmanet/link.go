package rdmanet

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"syscall"

	"github.com/rxed/rxed/verbs"
)

const (
	// plainRing is the size of the rings of a peer that has a QP for each connection.
	plainRing = 512 << 10
	// maxSends is how many WRITEs of data are under way. Behind them, small writes merge in the ring.
	maxSends  = 15
	sendDepth = maxSends + 1
	// receives only carry immediate data. A peer that outruns them is held back by RNR NAKs.
	receives = 64
)

// greeting starts the private data of both ends. Its last byte is the version of the protocol.
const greeting = "rdmanet\x01"

var errForeignPeer = fmt.Errorf("the peer does not speak this version of rdmanet: %w; check the port", syscall.EPROTO)

// A hello is one end's half of the handshake.
type hello struct {
	ring verbs.Remote
	// buffer is how many unread bytes a connection may have. An end that cannot share a QP among
	// connections leaves it 0, and ignores its peer's.
	buffer int
}

func (h hello) encode() []byte {
	data := binary.BigEndian.AppendUint64([]byte(greeting), h.ring.Addr)
	data = binary.BigEndian.AppendUint32(data, uint32(h.ring.Key))
	return binary.BigEndian.AppendUint32(data, uint32(h.buffer))
}

// decodeHello reads private data, which is padded and so always long enough.
func decodeHello(data []byte) (hello, error) {
	if string(data[:len(greeting)]) != greeting {
		return hello{}, errForeignPeer
	}
	data = data[len(greeting):]
	ring := verbs.Remote{Addr: binary.BigEndian.Uint64(data), Key: verbs.Key(binary.BigEndian.Uint32(data[8:]))}
	buffer := int(min(binary.BigEndian.Uint32(data[12:]), maxBuffer))
	if buffer > 0 && buffer < minBuffer {
		return hello{}, errForeignPeer
	}
	return hello{ring, buffer}, nil
}

// ringFor returns the size of the rings for a [hello.buffer]. A connection can fill half a shared one.
func ringFor(buffer int) int {
	if buffer == 0 {
		return plainRing
	}
	return 2 * max(plainRing, 1<<bits.Len(uint(buffer-1)))
}

// A link is the RDMA side of a session. It has a protection domain of its own, so that no other
// peer can reach its ring.
type link struct {
	cq      *verbs.CQ
	qp      *verbs.QP
	outMR   *verbs.MR
	inMR    *verbs.MR
	out, in ring
	peer    verbs.Remote // The peer's ring, which out mirrors.
	conn    *verbs.Conn
	owned   []io.Closer // In the order of their making.

	requests []verbs.SendWR
	ranges   [sendDepth]verbs.SGE
}

func newLink(dev *device, buffer int) (*link, error) {
	l := &link{owned: []io.Closer{dev.hold()}}
	if err := l.build(dev.Device, ringFor(buffer)); err != nil {
		return nil, errors.Join(err, l.close())
	}
	return l, nil
}

func (l *link) build(dev *verbs.Device, size int) error {
	pd, err := dev.AllocPD()
	if err != nil {
		return err
	}
	l.owned = append(l.owned, pd)
	if l.outMR, l.out, err = l.newRing(pd, size, 0); err != nil {
		return err
	}
	if l.inMR, l.in, err = l.newRing(pd, size, verbs.AccessLocalWrite|verbs.AccessRemoteWrite); err != nil {
		return err
	}
	if l.cq, err = dev.CreateCQ(sendDepth + receives); err != nil {
		return err
	}
	l.owned = append(l.owned, l.cq)
	if l.qp, err = pd.CreateQP(verbs.QPConfig{SendCQ: l.cq, SendDepth: sendDepth, RecvDepth: receives, SignalAll: true}); err != nil {
		return err
	}
	l.owned = append(l.owned, l.qp)
	return l.postReceives(receives)
}

func (l *link) newRing(pd *verbs.PD, size int, access verbs.Access) (*verbs.MR, ring, error) {
	mr, err := pd.AllocMR(size, access)
	if err != nil {
		return nil, nil, err
	}
	l.owned = append(l.owned, mr)
	again, err := mapAgain(mr.Bytes())
	if err != nil {
		return nil, nil, err
	}
	l.owned = append(l.owned, again)
	return mr, ring(again), nil
}

func (l *link) postReceives(n int) error {
	var empty [receives]verbs.RecvWR
	return l.qp.PostRecv(empty[:n]...)
}

func (l *link) config(s *settings) verbs.ConnConfig {
	return verbs.ConnConfig{PrivateData: hello{l.inMR.Remote(), s.buffer}.encode(), Timeout: s.ackTimeout(), TrafficClass: s.trafficClass}
}

// add prepares a WRITE of length bytes of the ring, which may be none, that delivers a signal behind them.
// The signal is also the ID of the request.
func (l *link) add(s signal, offset, length int) {
	request := verbs.SendWR{ID: uint64(s), Op: verbs.OpWriteImm, Imm: uint32(s), Remote: l.peer.Add(offset)}
	if length > 0 {
		request.SGEs = l.ranges[len(l.requests):][:1]
		request.SGEs[0] = l.outMR.SGE(offset, length)
	}
	l.requests = append(l.requests, request)
}

// post posts what add has prepared.
func (l *link) post() error {
	requests := l.requests
	if len(requests) == 0 {
		return nil
	}
	l.requests = requests[:0]
	return l.qp.PostSend(requests...)
}

// probe draws an ACK from the peer's device, whatever its program is doing.
func (l *link) probe() error {
	return l.qp.PostSend(verbs.SendWR{ID: uint64(signalRoom), Op: verbs.OpWrite, Remote: l.peer})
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
