package verbs_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/daemon"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/verbs"
)

// isBlockedIn reports whether some goroutine is waiting inside a function.
func isBlockedIn(function string) bool {
	stacks := make([]byte, 1<<20)
	return slices.ContainsFunc(strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n"), func(stack string) bool {
		state, _, _ := strings.Cut(stack, "\n")
		return strings.Contains(stack, function+"(") && (strings.Contains(state, "[select") || strings.Contains(state, "[sync."))
	})
}

func TestAnObjectInUseIsBusy(t *testing.T) {
	d := rig.Loopback(t, 1)
	dev := d.Open(t)
	newPD := func() *verbs.PD { return rig.Must(dev.AllocPD())(t) }
	newCQ := func() *verbs.CQ { return rig.Must(dev.CreateCQ(1))(t) }
	expectBusy := func(user io.Closer, used ...io.Closer) {
		t.Helper()
		for _, o := range used {
			rig.Refused(t, o.Close(), verbs.ErrBusy, "first")
		}
		for _, o := range append([]io.Closer{user}, used...) {
			rig.Check(t, o.Close())
		}
	}
	pd := newPD()
	expectBusy(rig.Must(pd.AllocMR(1, 0))(t), pd)
	pd = newPD()
	expectBusy(rig.Must(pd.AllocMW(verbs.MWType1))(t), pd)
	pd = newPD()
	expectBusy(rig.Must(pd.CreateAH(verbs.Path{Dest: netip.MustParseAddr("127.0.0.1")}))(t), pd)
	pd, sendCQ, recvCQ := newPD(), newCQ(), newCQ()
	srq := rig.Must(pd.CreateSRQ(verbs.SRQConfig{}))(t)
	expectBusy(rig.Must(pd.CreateQP(verbs.QPConfig{SendCQ: sendCQ, RecvCQ: recvCQ, SRQ: srq}))(t), sendCQ, recvCQ, srq, pd)
	pd, cq, domain := newPD(), newCQ(), rig.Must(dev.OpenXRCD(nil))(t)
	expectBusy(rig.Must(pd.CreateSRQ(verbs.SRQConfig{XRCD: domain, CQ: cq}))(t), pd, cq, domain)
	domain = rig.Must(dev.OpenXRCD(nil))(t)
	expectBusy(rig.Must(domain.CreateQP())(t), domain)

	for kind, n := range d.Stats(t).Objects {
		if n != 0 && kind != "connections" {
			t.Errorf("%d %s are left", n, kind)
		}
	}
}

func TestAClosedObjectSaysSo(t *testing.T) {
	for name, closeAll := range map[string]func(t *testing.T, e *rig.End, srq *verbs.SRQ){
		"by itself": func(t *testing.T, e *rig.End, srq *verbs.SRQ) {
			rig.Check(t, errors.Join(e.QP.Close(), srq.Close(), e.MR.Close(), e.CQ.Close()))
		},
		"with its device": func(t *testing.T, e *rig.End, _ *verbs.SRQ) { rig.Check(t, e.Dev.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
				a, _ := rig.Connected(t, devA, devB, rig.Options{})
				srq := rig.Must(a.PD.CreateSRQ(verbs.SRQConfig{}))(t)
				waiters := startWaiters(rig.Context(t), t, a.CQ, 2, a.CQ.Wait)
				closeAll(t, a, srq)
				group := netip.MustParseAddr("239.1.1.1")
				for i, err := range []error{
					(<-waiters).err, (<-waiters).err, rig.Err(a.CQ.Poll(make([]verbs.Completion, 1))), a.CQ.Resize(8),
					a.QP.PostSend(verbs.SendWR{}), a.QP.PostRecv(verbs.RecvWR{}), rig.Err(a.QP.Query()),
					a.QP.Modify(verbs.QPAttr{}, verbs.AttrState), a.QP.AttachMulticast(group), a.QP.DetachMulticast(group),
					srq.PostRecv(verbs.RecvWR{}), srq.Arm(1), srq.Resize(8), a.MR.Reregister(a.PD, 0),
				} {
					if !errors.Is(err, verbs.ErrClosed) {
						t.Errorf("call %d gave %v", i, err)
					}
				}
				closeAll(t, a, srq) // A second Close is no error.
			})
		})
	}
}

// Every object and the device are closed at once, in any order, while goroutines use them.
func TestCloseRacesWithUse(t *testing.T) {
	d := rig.Loopback(t, 2)
	for seed := range uint64(40) {
		devA, devB := rig.Pair(t)
		if seed%2 == 0 {
			rig.Check(t, errors.Join(devA.Close(), devB.Close()))
			devA, devB = d.Open(t), d.Open(t)
		}
		a, b := rig.Connected(t, devA, devB, rig.Options{Registered: seed%4 < 2})
		srq := rig.Must(a.PD.CreateSRQ(verbs.SRQConfig{}))(t)
		ctx, read := rig.Context(t), verbs.SendWR{Op: verbs.OpRead, SGEs: a.Range(0, 20000), Remote: b.MR.Remote()}

		var started, running sync.WaitGroup
		for _, use := range []func() error{
			func() error { return a.QP.PostSend(read) },
			func() error { return a.QP.PostRecv(verbs.RecvWR{}) },
			func() error { return srq.PostRecv(verbs.RecvWR{}) },
			func() error { return rig.Err(a.CQ.Wait(ctx, make([]verbs.Completion, 256))) },
			func() error { return a.CQ.Resize(1024) },
			func() error { return rig.Err(devA.AllocPD()) },
			func() error { return rig.Err(devA.NextEvent(ctx)) },
		} {
			started.Add(1)
			running.Go(func() {
				started.Done()
				err := use()
				for ; err == nil || errors.Is(err, verbs.ErrQueueFull); err = use() {
					runtime.Gosched()
				}
				if !errors.Is(err, verbs.ErrClosed) && !errors.Is(err, verbs.ErrOverrun) {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
		}
		started.Wait()
		objects := []io.Closer{devA, a.QP, a.CQ, a.MR, a.PD, srq, devB, b.QP, b.MR}
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(len(objects)) {
			running.Go(func() {
				if err := objects[i].Close(); err != nil && !errors.Is(err, verbs.ErrBusy) {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
		}
		running.Wait()
	}
}

// The QP's own Close has taken it from the device, and waits for the post. The device's Close
// must wait too, or it would unmap the doorbell that the post is about to ring.
func TestDeviceCloseWaitsForAPostOnAClosingQP(t *testing.T) {
	dev := rig.Loopback(t, 1).Open(t)
	e := rig.NewEnd(t, dev, rig.Options{})
	resume := e.QP.Stall()
	closed := make(chan error, 2)
	go func() { closed <- e.QP.Close() }()
	testhost.Eventually(t, "the QP's Close to wait", func() bool { return isBlockedIn("verbs.(*QP).Close") })
	go func() { closed <- dev.Close() }()
	testhost.Eventually(t, "the device's Close to wait", func() bool {
		if len(closed) > 0 {
			t.Fatal("the device was closed under the post")
		}
		return isBlockedIn("verbs.(*Device).Close")
	})
	resume()
	rig.Check(t, errors.Join(<-closed, <-closed))
}

func TestAQPClosedAfterItsLastReceiveStillAcknowledges(t *testing.T) {
	onEachEngine(t, func(t *testing.T, devA, devB *verbs.Device) {
		for i := range 30 {
			a, b := rig.Connected(t, devA, devB, rig.Options{})
			b.Recv(0, 0, 0)
			a.Post(verbs.SendWR{Op: verbs.OpSend})
			b.Done()
			switch {
			case i == 29:
				rig.Check(t, devB.Close())
			case i%2 == 0:
				rig.Check(t, b.QP.Close())
			default:
				b.MoveTo(verbs.StateReset)
			}
			a.Done()
		}
	})
}

func startStoppableDaemon(t *testing.T) (d rig.Daemon, stop func()) {
	t.Helper()
	d.Socket = rig.SocketPath(t)
	running := rig.Must(daemon.Start(daemon.Config{Loopback: true, Socket: d.Socket, Workers: 2, Log: zap.NewNop()}))(t)
	stop = sync.OnceFunc(func() { rig.Check(t, running.Close()) })
	t.Cleanup(stop)
	return d, stop
}

func TestTheDaemonGoesAway(t *testing.T) {
	d, stop := startStoppableDaemon(t)
	a, _ := rig.Connected(t, d.Open(t), d.Open(t), rig.Options{})
	waiters := startWaiters(rig.Context(t), t, a.CQ, 2, a.CQ.Wait)
	stop()
	a.ExpectEvent(verbs.Event{Type: verbs.EventDeviceFatal})
	for i, err := range []error{
		(<-waiters).err, (<-waiters).err, rig.Err(a.Dev.NextEvent(rig.Context(t))), rig.Err(a.Dev.AllocPD()),
		a.QP.PostSend(verbs.SendWR{}), a.QP.PostRecv(verbs.RecvWR{}), rig.Err(a.QP.Query()),
	} {
		if !errors.Is(err, verbs.ErrDeviceLost) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	a.Fill(0, 1, 1) // The region is still mapped.
	rig.Check(t, errors.Join(a.PD.Close(), a.CQ.Close(), a.MR.Close(), a.QP.Close()))
	rig.Refused(t, rig.Err(verbs.Open(verbs.WithSocket(d.Socket))), verbs.ErrNoDaemon, d.Socket, "start one")
}

// The runtime ends a program that drops a pinned region, so the library must not let go of one.
func TestALostDeviceMayBeForgotten(t *testing.T) {
	d, stop := startStoppableDaemon(t)
	e := rig.NewEnd(t, rig.Must(verbs.Open(verbs.WithSocket(d.Socket)))(t), rig.Options{Registered: true})
	stop()
	e.ExpectEvent(verbs.Event{Type: verbs.EventDeviceFatal})
	for range 3 {
		collected := make(chan struct{})
		runtime.SetFinalizer(new([64]byte), func(*[64]byte) { close(collected) })
		runtime.GC()
		<-collected
	}
}

// The device destroys an object a moment before this process learns of it.
func TestACallThatLosesToCloseSaysClosed(t *testing.T) {
	dev := rig.Loopback(t, 1).Open(t)
	pd, shared := rig.Must(dev.AllocPD())(t), rig.Must(dev.CreateCQ(1))(t)
	for range 200 {
		cq, srq := rig.Must(dev.CreateCQ(1))(t), rig.Must(pd.CreateSRQ(verbs.SRQConfig{}))(t)
		qp, mr := rig.Must(pd.CreateQP(verbs.QPConfig{SendCQ: shared}))(t), rig.Must(pd.AllocMR(1, 0))(t)
		for object, calls := range map[io.Closer][]func() error{
			cq:  {func() error { return cq.Resize(8) }},
			srq: {func() error { return srq.Resize(8) }, func() error { return srq.Arm(1) }},
			qp:  {func() error { return rig.Err(qp.Query()) }},
			mr:  {func() error { return mr.Reregister(pd, 0) }},
		} {
			var started, running sync.WaitGroup
			for _, call := range calls {
				started.Add(1)
				running.Go(func() {
					err := call()
					started.Done()
					for err == nil {
						err = call()
					}
					if !errors.Is(err, verbs.ErrClosed) {
						t.Error(err)
					}
				})
			}
			started.Wait()
			rig.Check(t, object.Close())
			running.Wait()
		}
	}
}
