package control

import (
	"bytes"
	"crypto/rand"
	"net/netip"
	"runtime/debug"
	"sync"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/link/fabric"
	"github.com/rxed/rxed/internal/nic"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// The addresses of a bench's device and of the other port of its switch.
var (
	benchIP = netip.MustParseAddr("192.0.2.1")
	farIP   = netip.MustParseAddr("192.0.2.2")
	groupIP = netip.MustParseAddr("239.0.0.1")
)

const (
	benchQKey = 7
	firstQPN  = 2
	allRights = ib.AccessLocalWrite | ib.AccessRemote | ib.AccessBindWindow
)

// A bench is a device for one input of a fuzzer. Its worker runs only when told to, its calls need
// no socket, and its QPs are numbered from firstQPN, so that an input always does the same.
type bench struct {
	t         testing.TB
	dev       *nic.Device
	server    *Server
	near, far *fabric.Link
	sessions  []*session
	secret    [8]byte // What fills the memory that must be neither read nor written.
}

func newBench(t testing.TB) *bench {
	links, err := fabric.NewSwitch(2)
	must(t, err)
	drawn := uint32(0)
	dev, err := nic.NewDevice(nic.Config{Name: "fuzz", Link: links[0], Workers: 1, Log: zap.NewNop(), Driven: true, Random: func() uint32 {
		drawn++
		return (drawn - 1) << 8
	}})
	must(t, err)
	b := &bench{t: t, dev: dev, near: links[0], far: links[1], server: NewServer(zap.NewNop(), dev)}
	_, _ = rand.Read(b.secret[:]) // It never fails.
	return b
}

// collectRarely keeps the garbage of a device for each input from taking most of a fuzzer's time.
func collectRarely(f *testing.F) {
	before := debug.SetGCPercent(1000)
	f.Cleanup(func() { debug.SetGCPercent(before) })
}

func must(t testing.TB, err error) {
	if err != nil {
		t.Helper()
		t.Fatal(err)
	}
}

func (b *bench) newSession(uid uint32) *session {
	s := newSession(b.server, nil, &unix.Ucred{Uid: uid}, false)
	b.sessions = append(b.sessions, s)
	return s
}

// dispatch carries out a request as if it had come over the socket. It takes over the descriptors.
func dispatch(s *session, code abi.Code, body []byte, fds ...int) ([]byte, error) {
	s.received, s.returned = fds, nil
	reply, err := s.call(abi.Message{MessageHeader: abi.MessageHeader{Code: code}, Body: body})
	abi.CloseAll(s.received...)
	abi.CloseAll(s.returned...)
	return reply, err
}

// settle runs the worker until it has nothing to do, and checks the frames that it sends.
func (b *bench) settle() {
	for range 1000 {
		busy := b.dev.Drive()
		for b.far.Inbox().Receive(b.checkFrames) > 0 {
			continue
		}
		if !busy {
			return
		}
	}
}

func (b *bench) checkFrames(frames [][]byte) {
	for _, frame := range frames {
		if err := new(wire.Envelope).Open(frame); err != nil || bytes.Contains(frame, b.secret[:]) {
			b.t.Errorf("sent a frame that is malformed (%v) or holds a guard's bytes: %x", err, frame)
		}
	}
}

// close ends the sessions, and requires that they leave nothing behind.
func (b *bench) close() {
	for _, s := range b.sessions {
		s.close()
	}
	b.settle()
	if n := b.dev.Census(); n != 0 {
		b.t.Errorf("%d entries are left in the device's tables", n)
	}
	for _, s := range b.sessions {
		if s.account.used != (cost{}) {
			b.t.Errorf("user %d is still charged for %v", s.creds.Uid, s.account.used)
		}
	}
	must(b.t, b.server.Close())
	must(b.t, b.far.Close())
}

// The keys of a scene. Its regions have sceneSize bytes, from address 0.
const (
	keyAllocated ib.Key = (iota + 1) << 8
	keyRegistered
	keyReadOnly
	keyForeign // Of another protection domain.
	keyWindow1
	keyWindow2

	sceneSize = 8 << 10
	guardSize = 512
)

// A scene is a client with memory of every kind, between guards, and all that a QP may need.
type scene struct {
	*bench
	s                 *session
	pd, cq, xrcd, ah  abi.Handle
	completions       abi.Ring
	writable, guarded [][]byte
}

// sceneMemory is shared by the scenes of a process, which come one after the other.
var sceneMemory = sync.OnceValues(func() (int, []byte) {
	fd, mapping, err := abi.NewMemory("fuzz", 4*(guardSize+sceneSize)+guardSize)
	if err != nil {
		panic(err)
	}
	return fd, mapping
})

// ask makes a call that must succeed.
func ask[Request, Reply comparable](sc *scene, c abi.Call[Request, Reply], r Request, fds ...int) Reply {
	reply, err := dispatch(sc.s, c.Code, abi.Encode(r), fds...)
	must(sc.t, err)
	return abi.Decode[Reply](reply)
}

func newScene(t testing.TB, peer netip.Addr) *scene {
	sc := &scene{bench: newBench(t)}
	sc.s = sc.newSession(0)
	ask(sc, abi.Hello, abi.HelloRequest{Version: abi.Version})
	ask(sc, abi.Open, abi.DeviceRequest{})
	sc.pd = ask(sc, abi.AllocPD, abi.Empty{}).Handle
	reply := ask(sc, abi.CreateCQ, abi.CQRequest{Depth: 256})
	sc.cq, sc.completions = reply.Handle, reply.Ring.In(sc.s.objects[reply.Handle].(*cq).mapping)
	sc.xrcd = ask(sc, abi.OpenXRCD, abi.XRCDRequest{Create: true}).Handle
	sc.ah = ask(sc, abi.CreateAH, abi.AHRequest{PD: sc.pd, Path: pathTo(peer)}).Handle
	sc.addMemory()
	return sc
}

// sceneAH is the handle that scene.ah gets.
const sceneAH = 4

func pathTo(ip netip.Addr) abi.Path { return abi.Path{Dest: abi.GIDOf(ip), SourceIndex: 1} }

func (sc *scene) addMemory() {
	self, err := unix.Open("/proc/self/mem", unix.O_RDWR|unix.O_CLOEXEC, 0)
	must(sc.t, err)
	ask(sc, abi.AttachMemory, abi.Empty{}, self)
	fd, memory := sceneMemory()
	copy(memory, bytes.Repeat(sc.secret[:], len(memory)/len(sc.secret)))
	for i, key := range []ib.Key{keyAllocated, keyRegistered, keyReadOnly, keyForeign} {
		start := guardSize + i*(guardSize+sceneSize)
		region, r := memory[start:][:sceneSize], abi.MRRequest{PD: sc.pd, Addr: uint64(start), Length: sceneSize, Access: allRights}
		sc.guarded = append(sc.guarded, memory[start-guardSize:start], memory[start+sceneSize:][:guardSize])
		var fds []int
		if key == keyRegistered {
			r.Addr = abi.AddressOf(region)
		} else {
			fds = append(fds, duplicate(sc.t, fd))
		}
		if key == keyForeign {
			r.PD, sc.guarded = ask(sc, abi.AllocPD, abi.Empty{}).Handle, append(sc.guarded, region)
		} else {
			clear(region)
			sc.writable = append(sc.writable, region)
		}
		if key == keyReadOnly {
			r.Access = ib.AccessRemoteRead | ib.AccessBindWindow
		}
		sc.expectKey(ask(sc, abi.RegisterMR, r, fds...), key)
	}
	sc.expectKey(ask(sc, abi.AllocMW, abi.MWRequest{PD: sc.pd, Type: 1}), keyWindow1)
	sc.expectKey(ask(sc, abi.AllocMW, abi.MWRequest{PD: sc.pd, Type: 2}), keyWindow2)
}

func duplicate(t testing.TB, fd int) int {
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	must(t, err)
	return dup
}

// expectKey requires the key that inputs name an object by.
func (sc *scene) expectKey(of abi.KeyReply, key ib.Key) {
	if of.Key != key {
		sc.t.Fatalf("got the key %#x, want %#x", of.Key, key)
	}
}

// The shape of a scene's queues.
const (
	sceneDepth = 16
	sendStride = 128
	recvStride = 64
)

// A sceneQP is a QP with the rings that it takes its work from. One that it lacks has no slots.
type sceneQP struct {
	number       ib.QPN
	doorbell     uint32
	handle       abi.Handle
	sends, recvs abi.Ring
}

// addQP makes a QP in RTS. With shared, and on an XRC target, its receives come from an SRQ.
func (sc *scene) addQP(typ ib.QPType, shared bool, peer netip.Addr, peerQPN ib.QPN) sceneQP {
	r := abi.QPRequest{
		Type: typ, PD: sc.pd, SendCQ: sc.cq, RecvCQ: sc.cq, XRCD: sc.xrcd, SignalAll: true,
		SendDepth: sceneDepth, RecvDepth: sceneDepth, SendSGE: 3, RecvSGE: 2, Inline: 60,
	}
	queue := abi.SRQRequest{PD: sc.pd, Depth: sceneDepth, SGE: 2}
	if typ == ib.XRCTarget {
		queue.XRCD, queue.CQ, shared = sc.xrcd, sc.cq, true
	}
	var q sceneQP
	if shared {
		reply := ask(sc, abi.CreateSRQ, queue)
		r.SRQ, q.recvs = reply.Handle, reply.Ring.In(sc.s.objects[reply.Handle].(*srq).mapping)
	}
	reply := ask(sc, abi.CreateQP, r)
	h, mapping := reply.Handle, sc.s.objects[reply.Handle].(*qp).mapping
	q.handle, q.number, q.doorbell = h, reply.QPN, reply.Doorbell
	if reply.Send.Slots != 0 {
		q.sends = reply.Send.In(mapping)
	}
	if reply.Recv.Slots != 0 {
		q.recvs = reply.Recv.In(mapping)
	}
	for _, step := range stepsToRTS(h, typ, peer, peerQPN) {
		ask(sc, abi.ModifyQP, step)
	}
	return q
}

func stepsToRTS(h abi.Handle, typ ib.QPType, peer netip.Addr, peerQPN ib.QPN) (steps []abi.ModifyRequest) {
	masks := [3]ib.AttrMask{ib.AttrAccess, ib.AttrPath | ib.AttrMTU | ib.AttrDestQPN | ib.AttrRecvPSN, ib.AttrSendPSN}
	if typ == ib.UD {
		masks[0], masks[1] = ib.AttrQKey, 0
	}
	masks[0] |= ib.AttrPort | ib.AttrPKeyIndex
	if typ == ib.RC || typ == ib.XRCTarget {
		masks[1], masks[2] = masks[1]|ib.AttrMaxPeerReads|ib.AttrMinRNRTimer, masks[2]|ib.AttrTimeout
	}
	if typ == ib.RC || typ == ib.XRCInitiator {
		masks[2] |= ib.AttrTimeout | ib.AttrRetryCount | ib.AttrRNRRetry | ib.AttrMaxReads
	}
	for i, mask := range masks {
		// There is no time-out and no RNR retry, so the clock decides nothing.
		steps = append(steps, abi.ModifyRequest{QP: h, Mask: mask | ib.AttrState, Attr: abi.QPAttr{
			State: ib.StateInit + ib.QPState(i), Port: 1, Access: ib.AccessRemote, QKey: benchQKey,
			Path: pathTo(peer), MTU: 1024, DestQP: peerQPN, RetryCount: 1, MaxReads: 2, MaxPeerReads: 2,
		}})
	}
	return steps
}

// fill copies entries into an empty ring, as many as fit, and returns their number.
func fill(r abi.Ring, entries []byte) (n uint32) {
	for ; n < r.Slots && len(entries) > 0; n++ {
		entries = entries[copy(r.Slot(n), entries):]
	}
	if n > 0 {
		r.Tail.Store(n)
	}
	return n
}

func (sc *scene) ring(q sceneQP) { abi.At[abi.Doorbell](sc.s.doorbells).Ring(q.doorbell) }

// close requires that guarded bytes have been neither changed nor copied, and ends the bench.
// It is not to be deferred: a panic may leave locks held, and would then look like a hang.
func (sc *scene) close() {
	for i, guard := range sc.guarded {
		if bytes.Count(guard, sc.secret[:]) != len(guard)/len(sc.secret) {
			sc.t.Errorf("guard %d was written", i)
		}
	}
	for i, region := range sc.writable {
		if bytes.Contains(region, sc.secret[:]) {
			sc.t.Errorf("region %d holds a guard's bytes", i)
		}
	}
	if bytes.Count(sc.writable[2], []byte{0}) != sceneSize {
		sc.t.Error("the read-only region was written")
	}
	sc.bench.close()
}

func sendEntry(e abi.SendEntry, list ...ib.SGE) []byte {
	e.Count = max(e.Count, uint16(len(list)))
	return entry(abi.Encode(e), list, sendStride)
}

func recvEntry(list ...ib.SGE) []byte {
	return entry(abi.Encode(abi.RecvEntry{Count: uint32(len(list))}), list, recvStride)
}

func entry(head []byte, list []ib.SGE, stride int) []byte {
	for _, e := range list {
		head = append(head, abi.Encode(e)...)
	}
	return append(head, make([]byte, stride-len(head))...)
}

// lastBytes names the end of a region, where one byte more would be a guard's.
func lastBytes(key ib.Key, n uint32) ib.SGE {
	return ib.SGE{Key: key, Addr: uint64(sceneSize - n), Length: n}
}
