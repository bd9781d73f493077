package loss

import (
	"encoding/binary"
	"flag"
	"fmt"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

var rounds = flag.Int("rounds", 1, "how many times each transfer to and from Soft-RoCE is repeated")

const (
	pathMTU    = 1024
	regionSize = 2 << 20
	nearWrap   = 0xffff00
	// wordSize bytes at the start of each region are the target of atomics.
	wordSize = 8
)

// A batch is count requests of one kind. Each has its own range, the same in both regions.
type batch struct {
	op          verbs.Op
	size, count int
}

var theirOps = map[verbs.Op]testhost.Op{
	verbs.OpSend: testhost.OpSend, verbs.OpWrite: testhost.OpWrite, verbs.OpRead: testhost.OpRead, verbs.OpFetchAdd: testhost.OpFetchAdd,
}

const short, long = 200, 20*pathMTU + 8

var workloads = []struct {
	name    string
	batches []batch
}{
	{"short SENDs", []batch{{verbs.OpSend, short, 100}}},
	{"long SENDs", []batch{{verbs.OpSend, long, 24}}},
	{"short WRITEs", []batch{{verbs.OpWrite, short, 100}}},
	{"long WRITEs", []batch{{verbs.OpWrite, long, 24}}},
	{"short READs", []batch{{verbs.OpRead, short, 100}}},
	{"long READs", []batch{{verbs.OpRead, long, 24}}},
	{"atomics", []batch{{verbs.OpFetchAdd, wordSize, 100}}},
	{"a mixture", slices.Repeat([]batch{
		{verbs.OpWrite, long, 1}, {verbs.OpRead, long, 1}, {verbs.OpSend, long, 1}, {verbs.OpFetchAdd, wordSize, 1},
		{verbs.OpSend, short, 1}, {verbs.OpRead, short, 1},
	}, 6)},
}

// hugeReads are longer than a window, so rxed asks for them in parts and Soft-RoCE at once.
var hugeReads = []batch{{verbs.OpRead, 700*pathMTU + 8, 2}, {verbs.OpWrite, long, 1}, {verbs.OpRead, 300 * pathMTU, 1}}

var ways = map[string]func(*duo, *testing.T, []batch){"from rxed": (*duo).weRequest, "to rxed": (*duo).theyRequest}

func TestSoftRoCEUnderLoss(t *testing.T) {
	b := newBridge(t)
	g := b.AddGuest(t, testhost.GuestOptions{})
	n := b.addNode(t)
	for _, percent := range []int{1, 5} {
		for _, depth := range []int{1, 16} {
			for way, run := range ways {
				t.Run(fmt.Sprintf("loss %d depth %d %s", percent, depth, way), func(t *testing.T) {
					n.logCountersOnFailure(t)
					d := newDuo(t, n, g, percent == 1 && depth == 1, depth, 16)
					b.lose(t, percent)
					for range *rounds {
						for _, w := range workloads {
							t.Log(w.name)
							run(d, t, w.batches)
						}
					}
				})
			}
		}
	}
	for _, depth := range []int{1, 2, 16} {
		for way, run := range ways {
			t.Run(fmt.Sprintf("huge READs depth %d %s", depth, way), func(t *testing.T) {
				n.logCountersOnFailure(t)
				d := newDuo(t, n, g, depth == 2, depth, depth)
				b.lose(t, 1)
				for range *rounds {
					run(d, t, hugeReads)
				}
			})
		}
	}
}

// A duo is a QP of rxed and one of Soft-RoCE, of which only one makes requests.
type duo struct {
	node   node
	ours   *rig.End
	theirs *testhost.Peer
	depth  int

	seed              uint32
	packets, messages int // What the requests so far should have taken.
}

// newDuo keeps up to depth requests posted, on a connection that allows for so many READs at once.
func newDuo(t *testing.T, n node, g *testhost.Guest, ipv6 bool, depth, reads int) *duo {
	t.Helper()
	ours, theirs := n.IPv4, g.IPv4
	if ipv6 {
		ours, theirs = n.IPv6, g.IPv6
	}
	d := &duo{
		node: n, depth: depth,
		ours:   rig.NewEnd(t, n.Open(t), rig.Options{GID: ours, MTU: pathMTU, Size: regionSize}),
		theirs: g.NewPeer(t, testhost.PeerOptions{GID: theirs, PSN: nearWrap, Buffer: regionSize}),
	}
	local := d.ours.Endpoint()
	// Soft-RoCE needs its timer for many losses, and never runs out of retries. This is 34 ms.
	d.theirs.Connect(t, testhost.Endpoint{GID: local.GID, QPN: uint32(local.QPN), PSN: uint32(local.PSN)}, testhost.Path{MTU: pathMTU, Timeout: 13, ReadDepth: reads})
	d.ours.ConnectTo(verbs.Endpoint{GID: theirs, QPN: verbs.QPN(d.theirs.QPN), PSN: nearWrap, MaxReads: reads})
	return d
}

// A placed is a batch with the offset of its first range.
type placed struct {
	batch
	offset int
}

// prepare fills both regions and lays the batches out. It adds a last SEND, whose receive any
// extra SEND would take. It returns what each region should hold afterwards.
func (d *duo) prepare(t *testing.T, batches []batch, weRequest bool) (plan []placed, ours, theirs []byte) {
	end := wordSize
	for _, b := range append(slices.Clone(batches), batch{verbs.OpSend, 16, 1}) {
		plan, end = append(plan, placed{b, end}), end+b.size*b.count
		d.messages += b.count
		d.packets += b.count * ((b.size + pathMTU - 1) / pathMTU)
	}
	d.seed += 2
	ours, theirs = d.ours.Fill(0, end+pathMTU, d.seed), testhost.Pattern(end+pathMTU, d.seed+1)
	d.theirs.Fill(t, 0, len(theirs), d.seed+1)
	if weRequest {
		predict(plan, ours, theirs)
	} else {
		predict(plan, theirs, ours)
	}
	return plan, ours, theirs
}

// predict carries a plan out on copies of the regions.
func predict(plan []placed, requester, responder []byte) {
	for _, b := range plan {
		local, remote := requester[b.offset:][:b.size*b.count], responder[b.offset:][:b.size*b.count]
		switch b.op {
		case verbs.OpRead:
			copy(local, remote)
		case verbs.OpFetchAdd:
			for found := range slices.Chunk(local, wordSize) {
				copy(found, responder)
				binary.NativeEndian.PutUint64(responder, binary.NativeEndian.Uint64(found)+1)
			}
		default:
			copy(remote, local)
		}
	}
}

// receives returns the offset and size of every SEND.
func receives(plan []placed) (all []placed) {
	for _, b := range plan {
		for i := 0; b.op == verbs.OpSend && i < b.count; i++ {
			all = append(all, placed{b.batch, b.offset + i*b.size})
		}
	}
	return all
}

func (d *duo) weRequest(t *testing.T, batches []batch) {
	plan, ours, theirs := d.prepare(t, batches, true)
	var requests []verbs.SendWR
	for _, b := range plan {
		if b.op == verbs.OpSend {
			d.theirs.PostRecv(t, testhost.Receive{Offset: b.offset, Length: b.size, Count: b.count, Stride: b.size})
		}
		for i := range b.count {
			offset := b.offset + i*b.size
			r := verbs.SendWR{ID: uint64(len(requests)), Op: b.op, SGEs: d.ours.Range(offset, b.size), Operand: 1}
			r.Remote = (verbs.Remote{Addr: d.theirs.Addr, Key: verbs.Key(d.theirs.RKey)})
			if b.op != verbs.OpFetchAdd {
				r.Remote.Addr += uint64(offset)
			}
			requests = append(requests, r)
		}
	}
	d.ours.Post(requests[:min(d.depth, len(requests))]...)
	for i := range requests {
		if c := d.ours.Done(); c.ID != uint64(i) {
			t.Fatalf("completion %d is %+v", i, c)
		}
		if next := i + d.depth; next < len(requests) {
			d.ours.Post(requests[next])
		}
	}
	for i, r := range receives(plan) {
		if c := d.theirs.Complete(t, 1)[0]; !c.Receive || c.ByteLen != r.size {
			t.Fatalf("receive %d is %+v, want %d bytes", i, c, r.size)
		}
	}
	d.ours.ExpectNone()
	d.ours.ExpectBytes(0, ours)
	d.theirs.Expect(t, 0, theirs)
}

func (d *duo) theyRequest(t *testing.T, batches []batch) {
	plan, ours, theirs := d.prepare(t, batches, false)
	for i, r := range receives(plan) {
		d.ours.Recv(uint64(i), r.offset, r.size)
	}
	outstanding := 0
	for _, b := range plan {
		if outstanding >= d.depth {
			d.theirs.Complete(t, outstanding)
			outstanding = 0
		}
		r := testhost.Request{Op: theirOps[b.op], Offset: b.offset, Length: b.size, Add: 1, Count: b.count, Stride: b.size, Depth: d.depth}
		r.RemoteAddr, r.RKey = d.ours.MR.Remote().Addr, uint32(d.ours.MR.Key())
		if b.op != verbs.OpFetchAdd {
			r.RemoteAddr += uint64(b.offset)
		}
		d.theirs.Post(t, r)
		outstanding += b.count
	}
	d.theirs.Complete(t, outstanding)
	for i, r := range receives(plan) {
		d.ours.Expect(verbs.Completion{ID: uint64(i), Op: verbs.CompletedRecv, Length: r.size})
	}
	d.ours.ExpectNone()
	d.ours.ExpectBytes(0, ours)
	d.theirs.Expect(t, 0, theirs)
	if q, want := d.node.describe(t, d.ours), verbs.PSN(nearWrap).Add(d.packets); q.RecvPSN != want || int(q.MSN) != d.messages {
		t.Fatalf("PSN %d is expected after %d messages, want %d after %d", q.RecvPSN, q.MSN, want, d.messages)
	}
}
