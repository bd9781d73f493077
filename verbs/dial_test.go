package verbs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/embedded"
)

// A station is a device with what a test of the connection manager needs on it.
type station struct {
	t *testing.T
	*verbs.Device
	pd *verbs.PD
	cq *verbs.CQ
	mr *verbs.MR
}

func newStation(t *testing.T, dev *verbs.Device) station {
	t.Cleanup(func() { dev.Close() })
	pd := must(dev.AllocPD())
	return station{t, dev, pd, must(dev.CreateCQ(256)), must(pd.AllocMR(4096, verbs.AccessLocalWrite|verbs.AccessRemote))}
}

func twoStations(t *testing.T) (a, b station) {
	devA, devB, err := embedded.Pair()
	check(err)
	return newStation(t, devA), newStation(t, devB)
}

func (s station) receive() verbs.RecvWR { return verbs.RecvWR{SGEs: []verbs.SGE{s.mr.SGE(0, 100)}} }

// newQP returns a QP with one receive posted, if it can have any.
func (s station) newQP(t verbs.QPType) *verbs.QP {
	qp := must(s.pd.CreateQP(verbs.QPConfig{Type: t, SendCQ: s.cq, QKey: verbs.DefaultQKey}))
	if t != verbs.XRCInitiator {
		check(qp.PostRecv(s.receive()))
	}
	return qp
}

func (s station) next() verbs.Completion {
	var done [1]verbs.Completion
	must(s.cq.Wait(s.t.Context(), done[:]))
	return done[0]
}

func (s station) expectMessage(skip int, want string) {
	s.t.Helper()
	done := s.next()
	if got := string(s.mr.Bytes()[:done.Length]); done.Err() != nil || got[skip:] != want {
		s.t.Fatalf("received %q (%v), want %q", got, done.Err(), want)
	}
}

func (s station) expectError(got, want error) {
	s.t.Helper()
	if !errors.Is(got, want) {
		s.t.Fatalf("got the error %v, want %v", got, want)
	}
}

func (s station) expectData(got []byte, want string) {
	s.t.Helper()
	if string(bytes.TrimRight(got, "\x00")) != want {
		s.t.Fatalf("the private data is %q, want %q", got, want)
	}
}

func (s station) expectRejection(err error, reason verbs.RejectReason, data string) {
	s.t.Helper()
	s.expectError(err, syscall.ECONNREFUSED)
	rejection, _ := errors.AsType[*verbs.RejectError](err)
	if s.expectData(rejection.PrivateData, data); rejection.Reason != reason {
		s.t.Fatalf("got %v, want %v", err, reason)
	}
}

// serveOne handles the next request in the background. The function that it returns waits for that.
func (s station) serveOne(l *verbs.Listener, handle func(*verbs.ConnRequest) error) (wait func() error) {
	done := make(chan error, 1)
	go func() {
		request, err := l.Next(s.t.Context())
		if err == nil {
			err = handle(request)
		}
		done <- err
	}()
	return func() error { return <-done }
}

func (s station) link(l *verbs.Listener, address string, from, to *verbs.QP, dial, accept verbs.ConnConfig) (client, server *verbs.Conn) {
	s.t.Helper()
	wait := s.serveOne(l, func(r *verbs.ConnRequest) (err error) {
		server, err = r.Accept(s.t.Context(), to, accept)
		return err
	})
	client, err := from.Dial(s.t.Context(), address, dial)
	s.expectError(err, nil)
	s.expectError(wait(), nil)
	if client.LocalAddr() != server.RemoteAddr() || client.RemoteAddr() != server.LocalAddr() {
		s.t.Fatalf("the client sees %v to %v, the server %v to %v", client.LocalAddr(), client.RemoteAddr(), server.RemoteAddr(), server.LocalAddr())
	}
	return client, server
}

func TestDialGivesReadyQPsAndPrivateData(t *testing.T) {
	for _, typ := range []verbs.QPType{verbs.RC, verbs.UC} {
		for _, address := range []string{"192.0.2.2:7", "[fe80::ff:fe00:2]:7"} {
			t.Run(fmt.Sprint(typ, address), func(t *testing.T) {
				a, b := twoStations(t)
				from, to := a.newQP(typ), b.newQP(typ)
				question, answer := strings.Repeat("q", 56), strings.Repeat("a", 196)
				client, server := a.link(must(b.Listen(typ, ":7")), address, from, to,
					verbs.ConnConfig{PrivateData: []byte(question)}, verbs.ConnConfig{PrivateData: []byte(answer)})
				a.expectData(client.PrivateData(), answer)
				b.expectData(server.PrivateData(), question)
				check(to.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("ping")}))
				a.expectMessage(0, "ping")
				check(from.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("pong")}))
				b.expectMessage(0, "pong")

				check(from.PostRecv(a.receive()))
				check(server.Disconnect(t.Context()))
				<-client.Done()
				flushed := a.next()
				a.expectError(flushed.Err(), verbs.StatusFlushed)
				check(errors.Join(client.Disconnect(t.Context()), client.Close(), server.Close(), server.Close()))
			})
		}
	}
}

func TestDialAgreesOnSettings(t *testing.T) {
	a, b := twoStations(t)
	from, to := a.newQP(verbs.RC), b.newQP(verbs.RC)
	a.link(must(b.Listen(verbs.RC, ":7")), "192.0.2.2:7", from, to, verbs.ConnConfig{Timeout: 19, TrafficClass: 0x68}, verbs.ConnConfig{MaxReads: 4})
	for _, qp := range []*verbs.QP{from, to} {
		if got := must(qp.Query()); got.Timeout != 19 || got.Path.TrafficClass != 0x68 || got.MaxReads != 4 || got.MaxPeerReads != 4 || got.MTU != 4096 {
			t.Errorf("the attributes are %+v", got)
		}
	}
}

func TestDialAnXRCTarget(t *testing.T) {
	a, b := twoStations(t)
	domain := must(b.OpenXRCD(nil))
	srq := must(b.pd.CreateSRQ(verbs.SRQConfig{XRCD: domain, CQ: b.cq}))
	check(srq.PostRecv(b.receive()))
	from := a.newQP(verbs.XRCInitiator)
	a.link(must(b.Listen(verbs.XRCTarget, ":7")), "192.0.2.2:7", from, must(domain.CreateQP()), verbs.ConnConfig{}, verbs.ConnConfig{})
	check(from.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("shared"), SRQ: srq.Number()}))
	b.expectMessage(0, "shared")
}

func TestDeviceDialsItself(t *testing.T) {
	onLink, _ := twoStations(t)
	loopback := newStation(t, must(embedded.Loopback()))
	for s, hosts := range map[station][]string{
		onLink:   {"192.0.2.1", "127.0.0.1", "[::1]"},
		loopback: {"127.0.0.1", "127.1.2.3", "[::1]", "localhost", "0.0.0.0", ""},
	} {
		l := must(s.Listen(verbs.RC, "[::]:7"))
		for _, host := range hosts {
			from := s.newQP(verbs.RC)
			s.link(l, host+":7", from, s.newQP(verbs.RC), verbs.ConnConfig{}, verbs.ConnConfig{})
			check(from.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("to " + host)}))
			s.expectMessage(0, "to "+host)
		}
	}
}

func TestDialFailsAndLeavesTheQPUsable(t *testing.T) {
	a, b := twoStations(t)
	qp, l := a.newQP(verbs.RC), must(b.Listen(verbs.RC, ":7"))
	dial := func(ctx context.Context, address string, data int) error {
		_, err := qp.Dial(ctx, address, verbs.ConnConfig{PrivateData: make([]byte, data)})
		return err
	}
	a.expectError(dial(t.Context(), "192.0.2.2", 0), verbs.ErrInvalid)
	a.expectError(dial(t.Context(), "192.0.2.2:7", 57), verbs.ErrInvalid)
	a.expectError(dial(t.Context(), "192.0.2.9:7", 0), syscall.EHOSTUNREACH)
	a.expectRejection(dial(t.Context(), "192.0.2.2:8", 0), verbs.RejectNoListener, "")

	wait := b.serveOne(l, func(r *verbs.ConnRequest) error { return r.Reject([]byte("not today")) })
	a.expectRejection(dial(t.Context(), "192.0.2.2:7", 0), verbs.RejectByApplication, "not today")
	check(wait())

	ctx, cancel := context.WithCancel(t.Context())
	var abandoned *verbs.ConnRequest
	wait = b.serveOne(l, func(r *verbs.ConnRequest) error { abandoned = r; cancel(); return nil })
	a.expectError(dial(ctx, "192.0.2.2:7", 0), context.Canceled)
	check(wait())
	a.link(l, "192.0.2.2:7", qp, b.newQP(verbs.RC), verbs.ConnConfig{}, verbs.ConnConfig{})
	_, err := abandoned.Accept(t.Context(), b.newQP(verbs.RC), verbs.ConnConfig{})
	b.expectError(err, syscall.ECONNABORTED)
	a.expectError(dial(t.Context(), "192.0.2.2:7", 0), verbs.ErrInvalid)
}

// refusing stands between one client and a daemon, and fails the requests that refuse picks.
func refusing(t *testing.T, daemon rig.Daemon, refuse func(abi.Message) bool) rig.Daemon {
	front, back := rig.Daemon{Socket: rig.SocketPath(t)}, daemon.Dial(t)
	l := must(net.ListenUnix("unixpacket", &net.UnixAddr{Name: front.Socket}))
	go func() {
		defer back.Close()
		defer l.Close()
		client := abi.NewConn(must(l.AcceptUnix()))
		defer client.Close()
		for {
			request, err := client.Read()
			if err != nil {
				return
			}
			reply := abi.Message{MessageHeader: abi.MessageHeader{Code: request.Code, Errno: uint32(syscall.ECONNABORTED)}}
			if !refuse(request) {
				check(back.Write(request))
				reply = must(back.Read())
			}
			check(client.Write(reply))
			abi.CloseAll(append(request.FDs, reply.FDs...)...)
		}
	}()
	return front
}

func TestDialThatFailsLateStopsItsQP(t *testing.T) {
	for name, refuse := range map[string]func(abi.Message) bool{
		"establish": func(m abi.Message) bool { return m.Code == abi.CMEstablish.Code },
		"RTS": func(m abi.Message) bool {
			return m.Code == abi.CMQPAttr.Code && abi.Decode[abi.CMQPAttrRequest](m.Body).State == verbs.StateRTS
		},
	} {
		t.Run(name, func(t *testing.T) {
			daemon := rig.Loopback(t, 1)
			a, b := newStation(t, refusing(t, daemon, refuse).Open(t)), newStation(t, daemon.Open(t))
			from, to := a.newQP(verbs.RC), b.newQP(verbs.RC)
			wait := b.serveOne(must(b.Listen(verbs.RC, ":7")), func(r *verbs.ConnRequest) error {
				_, err := r.Accept(t.Context(), to, verbs.ConnConfig{})
				return err
			})
			_, err := from.Dial(t.Context(), "127.0.0.1:7", verbs.ConnConfig{})
			a.expectError(err, syscall.ECONNABORTED)
			if state := must(from.Query()).State; state != verbs.StateError {
				t.Errorf("the QP is in %v", state)
			}
			b.expectError(wait(), syscall.ECONNREFUSED)
		})
	}
}

func TestListenerHoldsItsPortUntilClosed(t *testing.T) {
	a, _ := twoStations(t)
	l := must(a.Listen(verbs.RC, ":0"))
	address := fmt.Sprint("192.0.2.1:", l.Addr().Port())
	_, err := a.Listen(verbs.RC, address)
	a.expectError(err, syscall.EADDRINUSE)
	wait := a.serveOne(l, nil)
	check(l.Close())
	a.expectError(wait(), verbs.ErrClosed)
	must(a.Listen(verbs.RC, address))
}

func TestClosingADeviceDisconnectsItsPeers(t *testing.T) {
	a, b := twoStations(t)
	client, server := a.link(must(b.Listen(verbs.RC, ":7")), "192.0.2.2:7", a.newQP(verbs.RC), b.newQP(verbs.RC), verbs.ConnConfig{}, verbs.ConnConfig{})
	check(b.Close())
	<-server.Done()
	<-client.Done()
	flushed := a.next()
	a.expectError(flushed.Err(), verbs.StatusFlushed)
}

func TestLookupFindsAUDQP(t *testing.T) {
	a, b := twoStations(t)
	_, _, err := a.pd.Lookup(t.Context(), "192.0.2.2:7", nil)
	a.expectRejection(err, verbs.RejectNoListener, "")

	l, target := must(b.Listen(verbs.UD, ":7")), b.newQP(verbs.UD)
	wait := b.serveOne(l, func(r *verbs.ConnRequest) error { return r.Reject([]byte("no")) })
	_, _, err = a.pd.Lookup(t.Context(), "192.0.2.2:7", nil)
	a.expectRejection(err, verbs.RejectByApplication, "no")
	check(wait())

	wait = b.serveOne(l, func(r *verbs.ConnRequest) error { return r.Answer(target, r.PrivateData()[:4]) })
	to, answer, err := a.pd.Lookup(t.Context(), "192.0.2.2:7", []byte("echo"))
	a.expectError(errors.Join(err, wait()), nil)
	a.expectData(answer, "echo")
	check(a.newQP(verbs.UD).PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("found"), To: to}))
	b.expectMessage(verbs.GRHSize, "found")
}

func TestJoinedQPsHearEachOther(t *testing.T) {
	for _, address := range []string{"239.1.2.3", "ff02::123"} {
		a, b := twoStations(t)
		group, from, to := netip.MustParseAddr(address), a.newQP(verbs.UD), b.newQP(verbs.UD)
		sender, receiver := must(a.pd.Join(t.Context(), from, group)), must(b.pd.Join(t.Context(), to, group))
		check(from.PostSend(verbs.SendWR{Op: verbs.OpSend, Inline: []byte("all"), To: sender.To}))
		b.expectMessage(verbs.GRHSize, "all")
		b.expectError(to.Close(), verbs.ErrBusy)
		b.expectError(errors.Join(receiver.Close(), receiver.Close(), to.Close()), nil)
	}
}
