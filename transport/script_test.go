package transport_test

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/test/fakenic"
	"github.com/rxed/rxed/internal/test/sim"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const (
	timeout  = 4096 * time.Nanosecond << 14
	rnrCode  = 12
	rnrNAK   = wire.RNR | rnrCode
	rnrDelay = 640 * time.Microsecond
)

// A script plays the peer of one QP, a packet at a time. Each Expect method checks all that has
// come since it was last called.
type script struct {
	*fakenic.Endpoint
	t        testing.TB
	now      transport.Time
	region   *fakenic.Region
	envelope wire.Envelope // Of every packet injected.
	packet   wire.Packet   // Reused, as in the device, so that it has stale fields.
	out      [transport.MaxPacket]byte
}

type setup struct {
	transport.Attr
	qpType   ib.QPType
	receives uint64
	options  []fakenic.Option
}

type option func(*setup)

func qpType(t ib.QPType) option       { return func(s *setup) { s.qpType = t } }
func inState(state ib.QPState) option { return func(s *setup) { s.State = state } }
func firstPSN(p ib.PSN) option        { return func(s *setup) { s.SendPSN, s.RecvPSN = p, p } }
func postedReceives(n uint64) option  { return func(s *setup) { s.receives = n } }
func retries(n uint8) option          { return func(s *setup) { s.RetryCount = n } }
func rnrRetries(n uint8) option       { return func(s *setup) { s.RNRRetry = n } }
func timeoutCode(c uint8) option      { return func(s *setup) { s.Timeout = c } }
func readDepth(n uint8) option        { return func(s *setup) { s.MaxReads, s.MaxPeerReads = n, n } }
func access(a ib.Access) option       { return func(s *setup) { s.Access = a } }
func pathMTU(m ib.MTU) option         { return func(s *setup) { s.MTU = m } }
func config(o fakenic.Option) option  { return func(s *setup) { s.options = append(s.options, o) } }

func scriptAttr() transport.Attr {
	a := sim.DefaultAttr()
	a.MTU, a.DestQP, a.QKey, a.Timeout, a.MinRNRTimer = mtu, qpn, qkey, 14, rnrCode
	return a
}

// newScript returns an RC QP in RTS whose PSNs start at 0, unless options say otherwise.
// Posted receives have the IDs 1, 2 and so on.
func newScript(t testing.TB, options ...option) *script {
	t.Helper()
	c := setup{Attr: scriptAttr(), qpType: ib.RC}
	for _, o := range options {
		if o != nil {
			o(&c)
		}
	}
	s := &script{Endpoint: fakenic.NewEndpoint(c.qpType, qpn, new(fakenic.Memory), c.options...), t: t, now: 1e9}
	s.region = s.Memory.Add(&fakenic.Region{SGE: span(0, memSize), Access: fakenic.AllAccess, Bytes: make([]byte, memSize)})
	s.ArriveFrom("192.0.2.1")
	s.must(s.Start(c.Attr))
	for n := range c.receives {
		s.PostReceive(receive(n + 1))
	}
	return s
}

func (s *script) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// ArriveFrom sets the source address of the packets to come.
func (s *script) ArriveFrom(addr string) {
	src := netip.MustParseAddr(addr)
	route, frame := wire.NewRoute(wire.Path{Src: src, Dst: src.Next(), HopLimit: 64}), make([]byte, 128)
	s.must(s.envelope.Open(frame[:route.Seal(frame, 12)]))
}

func (s *script) encode(p packet) []byte {
	service := map[ib.QPType]wire.Service{ib.UC: wire.UC, ib.UD: wire.UD, ib.XRCInitiator: wire.XRC, ib.XRCTarget: wire.XRC}[s.Type]
	if !p.raw {
		p.Opcode, p.AckReq = p.Opcode.On(service), p.AckReq && service != wire.UC && service != wire.UD
	}
	return encode(&p.Packet)
}

func (s *script) handle(b []byte) {
	if !s.packet.Decode(b) {
		s.t.Fatalf("malformed packet %x", b)
	}
	s.Handle(s.now, &s.envelope, &s.packet)
}

// Inject hands packets to the QP, which gets no chance to transmit between them.
func (s *script) Inject(packets ...packet) {
	for _, p := range packets {
		s.handle(s.encode(p))
	}
}

func (s *script) Post(requests ...work) {
	for _, w := range requests {
		s.PostSend(w.SendRequest)
	}
}

func (s *script) MoveTo(state ib.QPState) {
	s.t.Helper()
	s.must(s.Modify(&transport.Attr{State: state}, ib.AttrState))
}

// Wait lets time pass, and then runs the timers that are due.
func (s *script) Wait(d time.Duration) {
	s.now = s.now.Add(d)
	s.Expire(s.now)
	if s.ACKDeadline() <= s.now {
		s.ReleaseACK()
	}
}

// next returns the packet that the QP sends next, which is empty if there is none.
func (s *script) next() []byte { return s.out[:s.Transmit(s.now, s.out[:])] }

// Drain returns all that the QP has to send, but for an ACK that it holds.
func (s *script) Drain() (packets [][]byte) {
	for b := s.next(); len(b) > 0; b = s.next() {
		packets = append(packets, bytes.Clone(b))
	}
	return packets
}

// Expect checks all that the QP has to send, an ACK that it holds included.
func (s *script) Expect(want ...packet) {
	s.t.Helper()
	s.ReleaseACK()
	s.compare(s.Drain(), want)
}

// ExpectUnprompted is Expect, except that an ACK that is held stays so.
func (s *script) ExpectUnprompted(want ...packet) {
	s.t.Helper()
	s.compare(s.Drain(), want)
}

// ExpectNext checks one packet and leaves the rest unsent.
func (s *script) ExpectNext(want packet) {
	s.t.Helper()
	s.compare([][]byte{s.next()}, []packet{want})
}

func (s *script) compare(got [][]byte, packets []packet) {
	s.t.Helper()
	var want [][]byte
	for _, p := range packets {
		want = append(want, s.encode(p))
	}
	if !slices.EqualFunc(got, want, bytes.Equal) {
		s.t.Fatalf("the QP sent%s\nwant%s", listing(got), listing(want))
	}
}

func listing(packets [][]byte) string {
	lines := []string{":"}
	for _, b := range packets {
		lines = append(lines, describe(b))
	}
	return strings.Join(lines, "\n\t")
}

// ExpectQuiet checks that nothing is sent or completed, now or after d.
func (s *script) ExpectQuiet(d time.Duration) {
	s.t.Helper()
	s.Expect()
	s.Wait(d)
	s.Expect()
	s.ExpectSends()
	s.ExpectReceives()
}

func (s *script) ExpectSends(want ...completion) {
	s.t.Helper()
	s.ExpectOn(&s.Sends.CQ, want...)
}

func (s *script) ExpectReceives(want ...completion) {
	s.t.Helper()
	s.ExpectOn(&s.Receives.CQ, want...)
}

func (s *script) ExpectOn(cq *fakenic.CQ, want ...completion) {
	s.t.Helper()
	got := cq.Poll()
	if !slices.EqualFunc(got, want, func(g transport.Completion, w completion) bool { return completion(g) == w }) {
		s.t.Fatalf("completions:\n got %+v\nwant %+v", got, want)
	}
}

func event(t ib.EventType, c ib.Cause) fakenic.Event { return fakenic.Event{Type: t, Cause: c} }

func (s *script) ExpectEvents(want ...fakenic.Event) {
	s.t.Helper()
	if !slices.Equal(s.Events, want) {
		s.t.Fatalf("events:\n got %v\nwant %v", s.Events, want)
	}
	s.Events = nil
}

func (s *script) ExpectState(want ib.QPState) {
	s.t.Helper()
	if got := s.Snapshot().State; got != want || s.State != want {
		s.t.Fatalf("the QP is in %v and has announced %v, want %v", got, s.State, want)
	}
}

func (s *script) ExpectCount(name string, want uint64) {
	s.t.Helper()
	if got, ok := s.Counters()[name]; !ok || got != want {
		s.t.Fatalf("%s is %d, want %d", name, got, want)
	}
}

func (s *script) Store(offset int, data string) { copy(s.region.Bytes[offset:], data) }

func (s *script) ExpectMemory(offset int, want string) {
	s.t.Helper()
	if got := string(s.region.Bytes[offset:][:len(want)]); got != want {
		s.t.Fatalf("memory at %d:\n got %q\nwant %q", offset, got, want)
	}
}

// exchange joins two QPs by a perfect link until neither has anything to send.
func exchange(a, b *script) {
	for moved := true; moved; {
		moved = a.sendTo(b)+b.sendTo(a) > 0
	}
}

func (s *script) sendTo(peer *script) (packets int) {
	s.ReleaseACK()
	for b := s.next(); len(b) > 0; b = s.next() {
		peer.handle(b)
		packets++
	}
	return packets
}
