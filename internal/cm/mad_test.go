package cm

import (
	"encoding/hex"
	"errors"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// madsOf returns what the frames carry to QP 1, as their receivers see it.
func madsOf(t testing.TB, frames [][]byte) (mads []datagram) {
	t.Helper()
	for _, frame := range frames {
		var e wire.Envelope
		var p wire.Packet
		if e.Open(frame) == nil && p.Decode(e.Packet) && p.DestQP == 1 && p.QKey == QKey {
			src, dst := e.Addresses()
			mads = append(mads, datagram{Path{dst, src}, (*MAD)(p.Payload)})
		}
	}
	return mads
}

// linuxMADs returns REQ, REP, RTU, DREQ and DREP of one rping, and a REQ with its REJ.
func linuxMADs(t testing.TB) []datagram {
	t.Helper()
	file, err := os.Open("../../transport/wire/testdata/softroce.pcap")
	check(t, err)
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	check(t, err)
	var frames [][]byte
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return madsOf(t, frames)
		}
		check(t, err)
		frames = append(frames, frame)
	}
}

func roundTrip(t *testing.T, mads []datagram, want ...kind) {
	t.Helper()
	var kinds []kind
	for _, d := range mads {
		msg, ok := decode(d.mad)
		if again := msg.encode(); !ok || *again != *d.mad {
			t.Errorf("%v is encoded as\n%x, not as\n%x", msg.kind, again[:], d.mad[:])
		}
		kinds = append(kinds, msg.kind)
	}
	if !slices.Equal(kinds, want) {
		t.Fatalf("the messages are %v, want %v", kinds, want)
	}
}

func TestLinuxMessagesAreEncodedBitForBit(t *testing.T) {
	roundTrip(t, linuxMADs(t), kindREQ, kindREP, kindRTU, kindDREQ, kindDREP, kindREQ, kindREJ)
}

func TestHardwareMessages(t *testing.T) {
	name := os.Getenv("RXED_TEST_VECTORS")
	if name == "" {
		t.Skip("RXED_TEST_VECTORS names no file of frames from hardware")
	}
	text, err := os.ReadFile(name)
	check(t, err)
	var frames [][]byte
	for line := range strings.Lines(string(text)) {
		if digits, ok := strings.CutPrefix(strings.TrimSpace(line), "frame: "); ok {
			frame, err := hex.DecodeString(digits)
			check(t, err)
			frames = append(frames, frame)
		}
	}
	mads := madsOf(t, frames)
	roundTrip(t, mads, kindREQ, kindREP, kindRTU, kindDREQ, kindDREP)

	req, _ := decode(mads[0].mad)
	_, to, _ := req.addresses()
	n := newNetwork(t, 1)
	l := n.addHost(mads[0].path.Local.String()).listen(to, 1)
	n.deliver(mads[0])
	l.take().expectAttr(ib.StateRTS, func(a abi.QPAttr) bool { return a.SendPSN == req.psn && a.RetryCount == req.retryCount })
}

// The expected values are Wireshark's reading of the capture, except that it shows only the first
// 12 bits of the flow label.
func TestLinuxRequestIsAnsweredAsLinuxAnswersIt(t *testing.T) {
	mads, n := linuxMADs(t), newNetwork(t, 1)
	h := n.addHost("192.0.2.1")
	l := h.listen(netip.MustParseAddrPort("0.0.0.0:7174"), 1)
	n.deliver(mads[0])
	server := l.take()
	equal(t, server.Info().Remote.AddrPort(), netip.MustParseAddrPort("192.0.2.2:34401"))
	server.expectAttr(ib.StateRTR, func(a abi.QPAttr) bool {
		return a.DestQP == 0x18 && a.MTU == 1024 && a.MaxPeerReads == 1 && a.Path.FlowLabel == 0x061c5
	})
	server.expectAttr(ib.StateRTS, func(a abi.QPAttr) bool {
		return a.SendPSN == 0x067f93 && a.Timeout == 17 && a.RetryCount == 7 && a.RNRRetry == 7 && a.MaxReads == 1
	})

	// With the numbers that Linux happened to draw, the rest of the capture is our conversation.
	delete(h.byLocal, server.localID)
	server.localID, server.recvPSN, h.guid = 0x647bf979, 0xde0443, 0x505400fffeb8f328
	h.byLocal[server.localID] = server.ID
	check(t, server.Accept(n.now, &abi.CMParams{QPN: 0x18, MaxReads: 1, MaxPeerReads: 1, RNRRetry: 7}))
	equal(t, *n.pop(kindREP).mad, *mads[1].mad)
	n.deliver(mads[2])
	n.deliver(mads[3])
	server.expect(abi.CMEstablished, abi.CMDisconnected)
	equal(t, *n.pop(kindDREP).mad, *mads[4].mad)

	l.close()
	n.deliver(mads[5])
	equal(t, *n.pop(kindREJ).mad, *mads[6].mad)
}

// FuzzHandle sends a datagram to IDs in every state that waits for one. Whatever it is, the
// managers must end up empty once the IDs are closed.
func FuzzHandle(f *testing.F) {
	for _, d := range linuxMADs(f) {
		f.Add(d.mad[:])
	}
	for _, d := range busyNetwork(f).history {
		f.Add(d.mad[:])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var mad MAD
		copy(mad[:], data)
		if msg, ok := decode(&mad); ok {
			again, _ := decode(msg.encode())
			equal(t, again, msg)
		}
		n := busyNetwork(t)
		n.deliver(datagram{Path{serverAddress.Addr(), clientIP}, &mad})
		n.deliver(datagram{Path{clientIP, serverAddress.Addr()}, &mad})
		n.finish()
	})
}

// busyNetwork is the same on every call, so that its history holds messages that name its IDs.
func busyNetwork(t testing.TB) *network {
	n, a, b := twoHosts(t)
	l := b.listen(serverAddress, 4)
	for steps := range 6 {
		client := a.dial(ib.RC, serverAddress)
		var server *end
		for _, step := range []func(){
			func() { n.flush(); server = l.take() },
			func() { server.stall(aboutREQ); server.accept() },
			n.flush,
			func() { check(t, client.Establish()); n.flush() },
			func() { check(t, client.Disconnect(n.now)) },
		}[:steps] {
			step()
		}
		n.queue = nil
	}
	lookups := b.newEnd(ib.UD)
	lookups.listenOn(serverAddress, 4)
	a.dial(ib.UD, serverAddress)
	n.flush()
	lookups.take().accept()
	n.queue = nil
	return n
}
