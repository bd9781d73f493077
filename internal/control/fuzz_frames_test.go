package control

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cm"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// frameTypes are the QPs that FuzzFrames has, from firstQPN on.
var frameTypes = []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator, ib.XRCTarget}

// The input of FuzzFrames is a series of records: a byte that picks one of these envelopes, a
// length of two bytes, and a packet. No mutation would get the ICRC right by itself. After the last
// envelope comes none: the record is then the whole frame.
var envelopes = []wire.Route{
	wire.NewRoute(wire.Path{Src: farIP, Dst: benchIP}),
	wire.NewRoute(wire.Path{Src: farIP, Dst: groupIP}),
	wire.NewRoute(wire.Path{Src: farIP, Dst: benchIP, VLAN: 5, TrafficClass: 3}),
	wire.NewRoute(wire.Path{Src: netip.MustParseAddr("fe80::ff:fe00:2"), Dst: netip.MustParseAddr("fe80::ff:fe00:1")}),
	wire.NewRoute(wire.Path{Src: netip.MustParseAddr("192.0.2.3"), Dst: farIP}),
}

// FuzzFrames sends arbitrary frames to a device that has a listener and a busy QP of every type.
// Each must be counted, and only the memory that the keys open may be touched.
func FuzzFrames(f *testing.F) {
	collectRarely(f)
	for _, seed := range soundFrames() {
		f.Add(seed)
	}
	requests := soundRequests(ib.RC)
	sends, receives := slices.Concat(requests[2][:2*sendStride], requests[3]), bytes.Repeat(recvEntry(lastBytes(keyRegistered, 1100)), 3)
	f.Fuzz(func(t *testing.T, input []byte) {
		sc := newScene(t, farIP)
		for _, typ := range frameTypes {
			q := sc.addQP(typ, false, farIP, firstQPN)
			if fill(q.recvs, receives); typ == ib.UD {
				ask(sc, abi.AttachMulticast, abi.MulticastRequest{QP: q.handle, Group: abi.GIDOf(groupIP)})
			} else if fill(q.sends, sends) > 0 && typ != ib.UC {
				sc.ring(q)
			}
		}
		ask(sc, abi.CMListen, abi.CMListenRequest{ID: ask(sc, abi.CMCreate, abi.CMCreateRequest{Space: abi.CMSpaceTCP}).Handle})
		sc.settle()
		var frames uint64
		for ; len(input) >= 3 && frames < 64; frames++ {
			n := min(int(binary.BigEndian.Uint16(input[1:])), len(input)-3)
			sc.arrive(int(input[0]), input[3:][:min(n, link.MaxFrame-100)])
			input = input[3+n:]
		}
		n := sc.dev.Stats().Counters
		if counted := n["rcvd_pkts"] + n["drop_malformed"] + n["drop_icrc"]; counted != frames {
			t.Errorf("%d of %d frames were counted", counted, frames)
		}
		sc.close()
	})
}

// arrive sends one record of the input through the switch.
func (sc *scene) arrive(kind int, record []byte) {
	const baseHeader = 12 // Less than that cannot be given an ICRC.
	if i := kind % (len(envelopes) + 1); i < len(envelopes) && len(record) >= baseHeader {
		frame := make([]byte, link.MaxFrame)
		record = frame[:envelopes[i].Seal(frame, copy(frame[envelopes[i].Size():], record))]
	}
	room := make([][]byte, 1)
	sc.near.Inbox().Reserve(room, []int{len(record)})
	copy(room[0], record)
	sc.near.Inbox().Commit()
	sc.settle()
}

func soundFrames() (seeds [][]byte) {
	record := func(envelope int, b []byte) []byte {
		return append(binary.BigEndian.AppendUint16([]byte{byte(envelope)}, uint16(len(b))), b...)
	}
	packet := func(op wire.Opcode, dest ib.QPN, psn ib.PSN, remote ib.SGE, n int) []byte {
		p := wire.Packet{
			Opcode: op, PKey: wire.DefaultPKey, DestQP: dest, PSN: psn, AckReq: true, SRQ: 1, QKey: benchQKey, SrcQP: link.ManagementQPN,
			Addr: remote.Addr, RKey: remote.Key, Length: remote.Length, Operand: 1,
		}
		if dest == link.ManagementQPN {
			p.QKey = cm.QKey
		}
		b := make([]byte, link.MaxFrame)
		payload, size := p.Encode(b, n)
		copy(payload, "\x01\x07\x02\x03\x00\x00\x00\x00transact\x00\x10") // For QP 1 that starts a request to connect.
		return b[:size]
	}
	type target struct {
		dest    ib.QPN
		service wire.Service
	}
	for _, to := range []target{{firstQPN, wire.RC}, {firstQPN + 1, wire.UC}, {firstQPN + 4, wire.XRC}} {
		on := func(op wire.Opcode, psn ib.PSN, remote ib.SGE, n int) []byte {
			return record(0, packet(op.On(to.service), to.dest, psn, remote, n))
		}
		seeds = append(seeds,
			slices.Concat(on(wire.SendFirst, 0, ib.SGE{}, 1024), on(wire.SendLast, 1, ib.SGE{}, 76), on(wire.SendOnly, 5, ib.SGE{}, 1)),
			slices.Concat(on(wire.WriteFirst, 0, lastBytes(keyRegistered, 1030), 1024), on(wire.WriteLastImm, 1, ib.SGE{}, 6)),
			slices.Concat(on(wire.WriteOnly, 0, lastBytes(keyAllocated, 16), 16), on(wire.WriteOnly, 1, lastBytes(keyReadOnly, 16), 16)),
			slices.Concat(on(wire.FetchAdd, 0, lastBytes(keyRegistered, 8), 0), on(wire.ReadRequest, 1, lastBytes(keyAllocated, 2000), 0),
				on(wire.ReadRequest, 1, lastBytes(keyRegistered, 2000), 0), on(wire.ReadRequest, 3, lastBytes(keyForeign, 8), 0)))
	}
	for _, to := range []target{{firstQPN, wire.RC}, {firstQPN + 3, wire.XRC}} {
		on := func(op wire.Opcode, psn ib.PSN, n int) []byte {
			return record(0, packet(op.On(to.service), to.dest, psn, ib.SGE{}, n))
		}
		seeds = append(seeds, slices.Concat(on(wire.ReadResponseFirst, 0, 1024), on(wire.ReadResponseMiddle, 1, 1024), on(wire.ReadResponseLast, 2, 952), on(wire.Acknowledge, 6, 0)))
	}
	for _, dest := range []ib.QPN{link.ManagementQPN, firstQPN + 2, ib.MulticastQPN, 99} {
		datagram := packet(wire.SendOnly.On(wire.UD), dest, 0, ib.SGE{}, len(cm.MAD{}))
		for i, envelope := range envelopes {
			frame := make([]byte, link.MaxFrame)
			size := envelope.Seal(frame, copy(frame[envelope.Size():], datagram))
			seeds = append(seeds, slices.Concat(record(i, datagram), record(len(envelopes), frame[:size])))
		}
	}
	return seeds
}
