package e2e

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
	"github.com/rxed/rxed/verbs"
)

func TestTsharkDecodesEveryKindOfPacket(t *testing.T) {
	testhost.NeedTool(t, "tshark")
	s := testhost.NewSwitch(t, jumbo)
	a, b := startNode(t, s.AddHost(t)), startNode(t, s.AddHost(t))
	tap := openPacketSocket(t, s.Host, "port1")
	for _, gids := range [][2]netip.Addr{{a.IPv4, b.IPv4}, {a.IPv6, b.IPv6}} {
		r := repertoire{t, a.Open(t), b.Open(t), gids[0], gids[1]}
		r.reliable()
		r.unreliable()
		r.extended()
		r.refusals()
	}
	frames := tap.drain(t)
	for i, frame := range frames {
		if !hasValidICRC(frame) {
			t.Errorf("frame %d has a wrong ICRC: %x", i+1, frame)
		}
	}

	flags := []string{
		"-n", "-r", writePcap(t, frames), "-o", "ip.check_checksum:TRUE",
		"-o", "udp.ignore_ipv6_zero_checksum:TRUE", // RoCEv2 has the ICRC instead.
		"--disable-protocol", "rpcordma", // It takes every empty SEND for an RPC message that is cut short.
	}
	tshark := func(args ...string) string { return testhost.Local.Run(t, "tshark", slices.Concat(flags, args)...) }
	if bad := tshark("-Y", "!infiniband.bth || _ws.malformed || _ws.expert.severity >= warning"); bad != "" {
		t.Errorf("tshark objects to:\n%s", bad)
	}
	seen := strings.Split(tshark("-T", "fields", "-E", "occurrence=f", "-e", "eth.type", "-e", "infiniband.bth.opcode", "-e", "infiniband.aeth.syndrome"), "\n")
	for _, etherType := range []string{"0x0800", "0x86dd"} {
		for i := range 256 {
			o, prefix := wire.Opcode(i), fmt.Sprintf("%s\t%d\t", etherType, i)
			if o.Is(wire.Send|wire.Write|wire.Read|wire.Atomic|wire.Response) &&
				!slices.ContainsFunc(seen, func(line string) bool { return strings.HasPrefix(line, prefix) }) {
				t.Errorf("tshark found no %v with EtherType %s", o, etherType)
			}
		}
		for _, syndrome := range []wire.Syndrome{
			wire.ACK, wire.RNR + 12, wire.NAKSequence, wire.NAKInvalidRequest, wire.NAKRemoteAccess, wire.NAKRemoteOperation,
		} {
			if !slices.Contains(seen, fmt.Sprintf("%s\t%d\t%d", etherType, wire.Acknowledge, syndrome)) {
				t.Errorf("tshark found no syndrome %#x with EtherType %s", syndrome, etherType)
			}
		}
	}
}

// A repertoire makes two devices send every kind of packet.
type repertoire struct {
	t          *testing.T
	devA, devB *verbs.Device
	gidA, gidB netip.Addr
}

// onePacket and threePackets are sizes of messages, at a path MTU of 1024. Both need padding.
const onePacket, threePackets = 33, 2049

func (r repertoire) ends(typeA, typeB verbs.QPType) (a, b *rig.End) {
	return rig.NewEnd(r.t, r.devA, rig.Options{QP: verbs.QPConfig{Type: typeA}, GID: r.gidA, MTU: 1024}),
		rig.NewEnd(r.t, r.devB, rig.Options{QP: verbs.QPConfig{Type: typeB}, GID: r.gidB, MTU: 1024})
}

func (r repertoire) connected(typ verbs.QPType) (a, b *rig.End) {
	a, b = r.ends(typ, typ)
	rig.Connect(a, b)
	return a, b
}

func (r repertoire) reliable() {
	a, b := r.connected(verbs.RC)
	rig.Everything(a, b, 0, onePacket, threePackets)
	a.Do(verbs.SendWR{Op: verbs.OpAtomicWrite, SGEs: a.Range(0, 8), Remote: b.MR.Remote()})
	window := rig.Must(b.PD.AllocMW(verbs.MWType2))(r.t)
	for _, size := range []int{onePacket, threePackets} {
		key := window.NextKey()
		b.Do(verbs.SendWR{Op: verbs.OpBindWindow, Bind: verbs.Binding{Key: key, Range: b.MR.SGE(0, 8), Access: verbs.AccessRemoteRead}})
		b.Recv(0, 0, size)
		a.Do(verbs.SendWR{Op: verbs.OpSendInvalidate, SGEs: a.Range(0, size), Remote: verbs.Remote{Key: key}})
		b.Done()
	}
}

func (r repertoire) unreliable() {
	a, b := r.connected(verbs.UC)
	rig.Messages(a, b, onePacket, threePackets)
	a, b = r.ends(verbs.UD, verbs.UD)
	a.Fill(0, onePacket, 1)
	for _, op := range []verbs.Op{verbs.OpSend, verbs.OpSendImm} {
		b.Recv(0, 0, 1024)
		a.Do(verbs.SendWR{Op: op, SGEs: a.Range(0, onePacket), To: a.Destination(r.gidB, b.QP.QPN())})
		b.Done()
	}
}

func (r repertoire) extended() {
	t := r.t
	domain := rig.Must(r.devB.OpenXRCD(nil))(t)
	// An XRC target has no windows to invalidate, so those SENDs go out but end the connection.
	for _, size := range []int{onePacket, threePackets} {
		a, b := r.ends(verbs.XRCInitiator, verbs.XRCTarget)
		b.QP = rig.Must(domain.CreateQP())(t)
		rig.Connect(a, b)
		srq := rig.Must(b.PD.CreateSRQ(verbs.SRQConfig{XRCD: domain, CQ: b.CQ}))(t)
		rig.Check(t, srq.PostRecv(slices.Repeat([]verbs.RecvWR{{SGEs: b.Range(0, size)}}, 4)...))
		a.Fill(0, size, 1)
		request := verbs.SendWR{SGEs: a.Range(0, size), Remote: b.MR.Remote(), SRQ: srq.Number()}
		for _, request.Op = range []verbs.Op{verbs.OpSend, verbs.OpSendImm, verbs.OpWrite, verbs.OpWriteImm, verbs.OpRead} {
			a.Do(request)
		}
		for _, op := range []verbs.Op{verbs.OpFetchAdd, verbs.OpCompareSwap} {
			a.Do(verbs.SendWR{Op: op, SGEs: a.Range(0, 8), Remote: b.MR.Remote(), SRQ: srq.Number()})
		}
		request.Op = verbs.OpSendInvalidate
		a.Post(request)
		a.Next()
	}
}

func (r repertoire) refusals() {
	send := verbs.SendWR{Op: verbs.OpSend, Inline: testhost.Pattern(onePacket, 1)}

	a, _ := r.connected(verbs.RC)
	a.Tune(verbs.QPAttr{RNRRetry: 0}, verbs.AttrRNRRetry)
	a.Fails(send, verbs.StatusRNRRetryExceeded)

	a, b := r.connected(verbs.RC)
	b.Recv(0, 0, 1)
	a.Fails(send, verbs.StatusRemoteInvalidRequest)

	a, b = r.connected(verbs.RC)
	b.Recv(0, len(b.MR.Bytes()), onePacket)
	a.Fails(send, verbs.StatusRemoteOperation)

	a, _ = r.connected(verbs.RC)
	a.Fails(verbs.SendWR{Op: verbs.OpWrite, Inline: send.Inline}, verbs.StatusRemoteAccess)

	// To a responder that expects an earlier PSN, packets seem to be lost.
	a, b = r.ends(verbs.RC, verbs.RC)
	earlier := a.Endpoint()
	earlier.PSN = earlier.PSN.Add(-1)
	a.ConnectTo(b.Endpoint())
	b.ConnectTo(earlier)
	a.Post(send)
	a.Recv(0, 0, 0)
	for range 2 { // The second leaves after the SEND has arrived and the NAK has left.
		b.Do(verbs.SendWR{Op: verbs.OpWrite})
	}
	rig.Check(r.t, a.QP.Close())
}

// hasValidICRC follows the definition word for word, and shares no code with package wire.
func hasValidICRC(frame []byte) bool {
	ip := slices.Clone(frame[14:])
	ipSize, variant := 20, []int{1, 8, 10, 11}
	if ip[0]>>4 == 6 {
		ip[0] |= 0x0f
		ipSize, variant = 40, []int{1, 2, 3, 7}
	}
	for _, i := range append(variant, ipSize+6, ipSize+7, ipSize+8+4) {
		ip[i] = 0xff
	}
	end := len(ip) - 4
	return crc32.ChecksumIEEE(append(bytes.Repeat([]byte{0xff}, 8), ip[:end]...)) == binary.LittleEndian.Uint32(ip[end:])
}

func writePcap(t *testing.T, frames [][]byte) (path string) {
	t.Helper()
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	rig.Check(t, w.WriteFileHeader(1<<16, layers.LinkTypeEthernet))
	for _, frame := range frames {
		rig.Check(t, w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame))
	}
	path = filepath.Join(t.TempDir(), "rxed.pcap")
	rig.Check(t, os.WriteFile(path, file.Bytes(), 0o644))
	return path
}
