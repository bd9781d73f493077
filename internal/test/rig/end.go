// Package rig holds what tests of the verbs API share: daemons, ends of a connection, and the
// transfers that every kind of path must carry. Like package testhost, it ends the test on an
// error, bounds every wait, and cleans up when the test ends.
package rig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// AllAccess is every right that a region can have.
const AllAccess = verbs.AccessLocalWrite | verbs.AccessRemote | verbs.AccessBindWindow

// QKey is that of every UD [End].
const QKey = 0x1234

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must is [Check] for a call with a result: Must(dev.AllocPD())(t).
func Must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return v
	}
}

// Err drops a call's result.
func Err[T any](_ T, err error) error { return err }

// Refused requires an error of one line that wraps target and holds all the words.
func Refused(t testing.TB, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got error %q, want one line that wraps %q", err, target)
	}
	Mentions(t, err.Error(), words...)
}

// Mentions requires a text to hold all the words.
func Mentions(t testing.TB, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from: %s", word, text)
		}
	}
}

// Context returns a context that ends when a wait has become a hang.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testhost.Patience)
	t.Cleanup(cancel)
	return ctx
}

// Options describe an [End]. The zero value is an RC QP with 64 KiB of allocated memory.
type Options struct {
	QP         verbs.QPConfig // The CQ defaults to the end's own.
	Unsignaled bool           // Only requests that ask for a completion make one.
	Size       int
	Registered bool       // The region is Go memory.
	GID        netip.Addr // The default is that of QP.Endpoint.
	MTU        verbs.MTU  // Likewise.
}

// An End is a QP with a domain, a CQ and a region. All of them last until their device is closed.
type End struct {
	T   testing.TB
	Dev *verbs.Device
	PD  *verbs.PD
	CQ  *verbs.CQ
	MR  *verbs.MR
	QP  *verbs.QP

	options Options
}

// NewEnd makes an end that is not connected. For XRCTarget the caller sets the QP.
func NewEnd(t testing.TB, dev *verbs.Device, o Options) *End {
	t.Helper()
	e := &End{T: t, Dev: dev, PD: Must(dev.AllocPD())(t), CQ: Must(dev.CreateCQ(1024))(t), options: o}
	if size := cmp.Or(o.Size, 64<<10); o.Registered {
		e.MR = Must(e.PD.RegisterMR(make([]byte, size), AllAccess))(t)
	} else {
		e.MR = Must(e.PD.AllocMR(size, AllAccess))(t)
	}
	if o.QP.Type == verbs.XRCTarget {
		return e
	}
	return e.Sibling(o.QP)
}

// Sibling returns an end with a QP of its own, and e's domain, CQ and region.
func (e *End) Sibling(c verbs.QPConfig) *End {
	e.T.Helper()
	c.SendCQ, c.SignalAll, c.QKey = cmp.Or(c.SendCQ, e.CQ), !e.options.Unsignaled, QKey
	other := *e
	other.QP = Must(e.PD.CreateQP(c))(e.T)
	return &other
}

// Connected returns two ends that are connected to each other.
func Connected(t testing.TB, devA, devB *verbs.Device, o Options) (a, b *End) {
	t.Helper()
	a, b = NewEnd(t, devA, o), NewEnd(t, devB, o)
	Connect(a, b)
	return a, b
}

// Connect connects two ends.
func Connect(a, b *End) {
	a.T.Helper()
	a.ConnectTo(b.Endpoint())
	b.ConnectTo(a.Endpoint())
}

// Endpoint returns what the peer must know.
func (e *End) Endpoint() verbs.Endpoint {
	e.T.Helper()
	local := Must(e.QP.Endpoint())(e.T)
	local.GID, local.MTU = cmp.Or(e.options.GID, local.GID), cmp.Or(e.options.MTU, local.MTU)
	return local
}

// ConnectTo connects one end, with an ACK timeout that outlasts the pauses of a busy machine.
func (e *End) ConnectTo(remote verbs.Endpoint) {
	e.T.Helper()
	Check(e.T, e.QP.Connect(e.Endpoint(), remote))
	if e.QP.Config().Type != verbs.UC {
		e.Tune(verbs.QPAttr{Timeout: 18}, verbs.AttrTimeout)
	}
}

// Tune sets attributes that can change only while the send queue is paused.
func (e *End) Tune(a verbs.QPAttr, mask verbs.AttrMask) {
	e.T.Helper()
	e.MoveTo(verbs.StateSQD)
	Check(e.T, e.QP.Modify(a, mask))
	e.MoveTo(verbs.StateRTS)
}

// MoveTo changes the QP's state.
func (e *End) MoveTo(s verbs.QPState) {
	e.T.Helper()
	Check(e.T, e.QP.Modify(verbs.QPAttr{State: s}, verbs.AttrState))
}

// Destination returns where e sends datagrams for a QP at an address.
func (e *End) Destination(addr netip.Addr, n verbs.QPN) verbs.Destination {
	e.T.Helper()
	return verbs.Destination{AH: Must(e.PD.CreateAH(verbs.Path{Dest: addr}))(e.T), QPN: n, QKey: QKey}
}

// Range returns a list of one range of the region.
func (e *End) Range(offset, length int) []verbs.SGE { return []verbs.SGE{e.MR.SGE(offset, length)} }

// Fill writes a pattern into the region and returns a copy.
func (e *End) Fill(offset, length int, seed uint32) []byte {
	pattern := testhost.Pattern(length, seed)
	copy(e.MR.Bytes()[offset:], pattern)
	return pattern
}

// Post posts send requests.
func (e *End) Post(requests ...verbs.SendWR) {
	e.T.Helper()
	Check(e.T, e.QP.PostSend(requests...))
}

// Recv posts a receive.
func (e *End) Recv(id uint64, offset, length int) {
	e.T.Helper()
	Check(e.T, e.QP.PostRecv(verbs.RecvWR{ID: id, SGEs: e.Range(offset, length)}))
}

// Next waits for a completion, whatever its status.
func (e *End) Next() verbs.Completion {
	e.T.Helper()
	var done [1]verbs.Completion
	Must(e.CQ.Wait(Context(e.T), done[:]))(e.T)
	return done[0]
}

// Done waits for a completion that is a success.
func (e *End) Done() verbs.Completion {
	e.T.Helper()
	c := e.Next()
	Check(e.T, c.Err())
	return c
}

// Do posts a request and waits for it to succeed.
func (e *End) Do(r verbs.SendWR) verbs.Completion {
	e.T.Helper()
	e.Post(r)
	return e.Done()
}

// Fails posts a request and waits for it to fail.
func (e *End) Fails(r verbs.SendWR, status verbs.Status) verbs.Completion {
	e.T.Helper()
	e.Post(r)
	c := e.Next()
	if !errors.Is(c.Err(), status) || c.ID != r.ID || c.QPN != e.QP.QPN() {
		e.T.Fatalf("%v gave %+v, want %v", r.Op, c, status)
	}
	return c
}

// Expect waits for a completion and compares it. The time is left out, and so are the cause and
// the source if want has none. The QPN defaults to the end's own.
func (e *End) Expect(want verbs.Completion) {
	e.T.Helper()
	got := e.Next()
	if want.QPN == 0 {
		want.QPN = e.QP.QPN()
	}
	want.Time, want.Cause, want.SrcQP = got.Time, cmp.Or(want.Cause, got.Cause), cmp.Or(want.SrcQP, got.SrcQP)
	if got != want {
		e.T.Fatalf("\ngot  %+v\nwant %+v", got, want)
	}
}

// ExpectNone requires the CQ to be empty.
func (e *End) ExpectNone() {
	e.T.Helper()
	var done [1]verbs.Completion
	if Must(e.CQ.Poll(done[:]))(e.T) != 0 {
		e.T.Fatalf("one completion too many: %+v", done[0])
	}
}

// ExpectBytes requires the region to hold want at an offset.
func (e *End) ExpectBytes(offset int, want []byte) {
	e.T.Helper()
	got := e.MR.Bytes()[offset:][:len(want)]
	if bytes.Equal(got, want) {
		return
	}
	i := 0
	for got[i] == want[i] {
		i++
	}
	e.T.Fatalf("byte %d of the %d at %d is %#x, want %#x", i, len(want), offset, got[i], want[i])
}

// ExpectState requires the QP to be in a state.
func (e *End) ExpectState(want verbs.QPState) {
	e.T.Helper()
	if got := Must(e.QP.Query())(e.T); got.State != want {
		e.T.Fatalf("QP %d is in %v (%v), want %v", e.QP.QPN(), got.State, got.Cause, want)
	}
}

// ExpectEvent waits for the device's next event and compares it.
func (e *End) ExpectEvent(want verbs.Event) {
	e.T.Helper()
	if got := Must(e.Dev.NextEvent(Context(e.T)))(e.T); got != want {
		e.T.Fatalf("\ngot  %+v\nwant %+v", got, want)
	}
}
