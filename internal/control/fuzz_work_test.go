package control

import (
	"bytes"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// The pairs of QPs that FuzzWorkRequests posts to.
var fuzzedPairs = []struct {
	sender, receiver ib.QPType
	shared           bool
}{
	{ib.RC, ib.RC, false}, {ib.RC, ib.RC, true}, {ib.UC, ib.UC, false},
	{ib.UD, ib.UD, false}, {ib.UD, ib.UD, true}, {ib.XRCInitiator, ib.XRCTarget, false},
}

// FuzzWorkRequests puts arbitrary bytes in a send ring and in its peer's receive ring, and may
// falsify their indices. Only the memory that the keys open may be touched, and unless an index is
// false, each send must complete once, in order.
func FuzzWorkRequests(f *testing.F) {
	collectRarely(f)
	receives := slices.Concat(
		recvEntry(lastBytes(keyAllocated, 3000)), recvEntry(lastBytes(keyRegistered, 100), lastBytes(keyAllocated, 2900)),
		recvEntry(lastBytes(keyRegistered, 3000)), recvEntry(lastBytes(keyReadOnly, 3000)))
	for kind, pair := range fuzzedPairs {
		for _, sends := range soundRequests(pair.sender) {
			f.Add(uint8(kind), sends, receives, uint8(0), uint8(0))
			f.Add(uint8(kind), sends, receives, uint8(sceneDepth), uint8(0))
		}
		f.Add(uint8(kind), soundRequests(pair.sender)[0], receives, uint8(0), uint8(sceneDepth))
	}
	f.Fuzz(func(t *testing.T, kind uint8, sends, receives []byte, sendSkew, recvSkew uint8) {
		sc, pair := newScene(t, benchIP), fuzzedPairs[int(kind)%len(fuzzedPairs)]
		sender := sc.addQP(pair.sender, false, benchIP, firstQPN+1)
		receiver := sc.addQP(pair.receiver, pair.shared, benchIP, firstQPN)
		var posted []uint64
		for i := range fill(sender.sends, sends) {
			posted = append(posted, abi.At[abi.SendEntry](sender.sends.Slot(i)).ID)
		}
		fill(receiver.recvs, receives)
		sender.sends.Tail.Add(uint32(int8(sendSkew)))
		receiver.recvs.Tail.Add(uint32(int8(recvSkew)))
		sc.ring(sender)
		sc.settle()
		ask(sc, abi.ModifyQP, abi.ModifyRequest{QP: sender.handle, Mask: ib.AttrState, Attr: abi.QPAttr{State: ib.StateError}})
		if done := sc.completedSends(sender.number); sendSkew == 0 && !slices.Equal(done, posted) {
			t.Errorf("posted %x, completed %x", posted, done)
		}
		sc.close()
	})
}

func (sc *scene) completedSends(n ib.QPN) (ids []uint64) {
	ring := sc.completions
	for i := range ring.Tail.Load() {
		if e := abi.At[abi.CQEntry](ring.Slot(i)); e.QPN == n && !e.Op.IsRecv() {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

// soundRequests returns send rings that use every operation, and end at the edge of what is allowed.
func soundRequests(typ ib.QPType) (rings [][]byte) {
	var id uint64
	request := func(op ib.Op, remote ib.SGE) abi.SendEntry {
		id++
		e := abi.SendEntry{ID: id, Op: op, RKey: remote.Key, RemoteAddr: remote.Addr, Operand: 1, Dest: 1, AH: sceneAH, QKey: benchQKey}
		if typ == ib.UD {
			e.Dest = firstQPN + 1
		}
		return e
	}
	move := func(op ib.Op, remote, local ib.Key, n uint32) []byte {
		return sendEntry(request(op, lastBytes(remote, n)), lastBytes(local, n))
	}
	bind := func(window, region ib.Key) []byte {
		e := request(ib.OpBindWindow, lastBytes(window, 64))
		e.Region, e.Operand, e.Access = region, 64, ib.AccessRemote
		return sendEntry(e)
	}
	inline := request(ib.OpSendImm, ib.SGE{})
	inline.Flags, inline.Count = ib.SendInline|ib.SendFence|ib.SendSolicited, 60
	for _, ring := range [][][]byte{
		{move(ib.OpSend, 0, keyReadOnly, 900), sendEntry(inline), move(ib.OpSend, 0, keyRegistered, 3000), move(ib.OpSend, 0, keyAllocated, 1)},
		{move(ib.OpWrite, keyAllocated, keyRegistered, 3000), move(ib.OpWriteImm, keyRegistered, keyAllocated, 3000), move(ib.OpWrite, keyReadOnly, keyAllocated, 8)},
		{move(ib.OpRead, keyRegistered, keyAllocated, 3000), move(ib.OpRead, keyReadOnly, keyRegistered, 3000), move(ib.OpRead, keyForeign, keyAllocated, 8)},
		{move(ib.OpFetchAdd, keyAllocated, keyRegistered, 8), move(ib.OpCompareSwap, keyRegistered, keyAllocated, 8), move(ib.OpAtomicWrite, keyAllocated, keyAllocated, 8)},
		{bind(keyWindow1+1, keyRegistered), move(ib.OpWrite, keyWindow1+1, keyAllocated, 64), bind(keyWindow1+2, keyForeign)},
		{bind(keyWindow2+1, keyAllocated), move(ib.OpLocalInvalidate, keyWindow2+1, 0, 0), move(ib.OpSendInvalidate, keyWindow2+1, keyAllocated, 8)},
		{sendEntry(request(ib.OpSend, ib.SGE{}), lastBytes(keyAllocated, 9), lastBytes(keyRegistered, 500), lastBytes(keyForeign, 8))},
	} {
		rings = append(rings, bytes.Join(ring, nil))
	}
	return rings
}
