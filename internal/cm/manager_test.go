package cm

import (
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// requested returns both ends of a request that has been taken.
func requested(t *testing.T) (n *network, l, client, server *end) {
	n, a, b := twoHosts(t)
	l, client = b.listen(serverAddress, 8), a.dial(ib.RC, serverAddress)
	n.pass(kindREQ)
	return n, l, client, l.take()
}

// responded goes on until the RTU is under way.
func responded(t *testing.T) (n *network, l, client, server *end) {
	n, l, client, server = requested(t)
	server.accept()
	n.pass(kindREP)
	client.expect(abi.CMConnectResponse)
	check(t, client.Establish())
	return n, l, client, server
}

func connected(t *testing.T) (n *network, l, client, server *end) {
	n, l, client, server = responded(t)
	n.pass(kindRTU)
	server.expect(abi.CMEstablished)
	return n, l, client, server
}

func TestLifeOfAConnection(t *testing.T) {
	for _, c := range []struct {
		active, passive ib.QPType
		from, to        string
	}{
		{ib.RC, ib.RC, "192.0.2.2", "192.0.2.1:7"},
		{ib.UC, ib.UC, "2001:db8::2", "[2001:db8::1]:7"},
		{ib.XRCInitiator, ib.XRCTarget, "192.0.2.2", "192.0.2.1:7"},
	} {
		t.Run(c.active.String(), func(t *testing.T) {
			n, to := newNetwork(t, 1), netip.MustParseAddrPort(c.to)
			l := n.addHost(to.Addr().String()).newEnd(c.passive).listenOn(to, 1)
			client := n.addHost(c.from).dial(c.active, to)
			n.pass(kindREQ)
			request := l.events[0]
			equal(t, senderOf(request), client.qpn)
			equal(t, request.Params.DataLength, abi.CMConnectData)
			server := l.take()
			server.accept()
			n.pass(kindREP)
			response := client.expect(abi.CMConnectResponse)
			equal(t, senderOf(response), server.qpn)
			equal(t, response.Params.QPN, server.qpn)
			check(t, client.Establish())
			n.pass(kindRTU)
			agree(t, client, server)
			equal(t, n.deadline(), transport.Never)

			check(t, client.Disconnect(n.now))
			n.pass(kindDREQ, kindDREP)
			n.tick()
			client.expect(abi.CMDisconnected, abi.CMTimewaitExit)
			server.expect(abi.CMEstablished, abi.CMDisconnected)
			check(t, server.Disconnect(n.now))
			server.expect(abi.CMTimewaitExit)
			n.finish()
		})
	}
}

func TestEachAttributeComesFromTheRightEnd(t *testing.T) {
	n, _, client, server := requested(t)
	server.expectAttr(ib.StateRTS, func(a abi.QPAttr) bool {
		return a.MaxReads == 3 && a.RetryCount == 5 && a.RNRRetry == client.params().RNRRetry
	})
	server.expectAttr(ib.StateInit, func(a abi.QPAttr) bool { return a.Access == ib.AccessRemote })
	client.expectAttr(ib.StateInit, func(a abi.QPAttr) bool { return a.Access == 0 })
	_, _, err := client.QPAttr(ib.StateRTR)
	wantError(t, err, syscall.EINVAL)

	check(t, server.Accept(n.now, &abi.CMParams{QPN: 9, MaxPeerReads: 1, RetryCount: 1, RNRRetry: 200}))
	n.pass(kindREP)
	client.expectAttr(ib.StateRTS, func(a abi.QPAttr) bool { return a.MaxReads == 1 && a.RetryCount == 5 && a.RNRRetry == 7 })
	client.expectAttr(ib.StateInit, func(a abi.QPAttr) bool { return a.Access == ib.AccessRemoteWrite })
}

func TestRequestsThatAreRefusedAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*message)
		want  reason
	}{
		"no listener":     {func(m *message) { m.service++ }, reasonNoListener},
		"foreign service": {func(m *message) { m.service |= 1 << 60 }, reasonNoListener},
		"UC for RC":       {func(m *message) { m.transport = transportUC }, reasonTransport},
		"RD":              {func(m *message) { m.transport = 2 }, reasonTransport},
		"large MTU":       {func(m *message) { m.mtuCode++ }, reasonBadMTU},
		"no MTU":          {func(m *message) { m.mtuCode = 0 }, reasonBadMTU},
		"another's GID":   {func(m *message) { m.path.localGID = clientIP.Next() }, reasonBadGID},
		"another's IP":    {func(m *message) { m.data[19]++ }, reasonApplication},
		"header version":  {func(m *message) { m.data[0] = 1 }, reasonApplication},
	} {
		t.Run(name, func(t *testing.T) {
			n, a, b := twoHosts(t)
			a.mtu, b.mtu = 256, 256 // A larger one would be halved and tried again.
			l, client := b.listen(serverAddress, 1), a.dial(ib.RC, serverAddress)
			d := n.pop(kindREQ)
			req, _ := decode(d.mad)
			c.spoil(&req)
			n.deliver(datagram{d.path, req.encode()})
			n.pass(kindREJ)
			equal(t, client.expect(abi.CMRejected).Status, int32(c.want))
			l.expect()
			equal(t, len(b.byLocal), 0)
		})
	}
}

func TestARequestIsRepeatedWithTheMTUThatItsListenerTakes(t *testing.T) {
	n, a, b := twoHosts(t)
	a.mtu = 4096
	l, client := b.listen(serverAddress, 1), a.dial(ib.RC, serverAddress)
	n.pass(kindREQ)
	first := n.pop(kindREJ)
	n.deliver(first)
	n.deliver(first) // A duplicate must not halve it again.
	n.pass(kindREQ, kindREJ, kindREQ)
	server := l.take()
	server.accept()
	n.pass(kindREP)
	client.expect(abi.CMConnectResponse)
	equal(t, client.attr(ib.StateRTR).MTU, 1024)
	equal(t, server.attr(ib.StateRTR).MTU, 1024)
}

func TestMalformedDatagramIsCountedAndDropped(t *testing.T) {
	n, a, b := twoHosts(t)
	l := b.listen(serverAddress, 1)
	a.dial(ib.RC, serverAddress)
	d := n.pop(kindREQ)
	for _, offset := range []int{0, 1, 2, 3, 16} {
		spoilt := *d.mad
		spoilt[offset]++
		n.deliver(datagram{d.path, &spoilt})
	}
	equal(t, b.counters[dropMalformed], 5)
	equal(t, len(n.queue), 0)
	l.expect()
}

func TestSilentHostTimesOut(t *testing.T) {
	n, a, _ := twoHosts(t)
	client := a.dial(ib.RC, serverAddress)
	for range 1 + maxRetries {
		n.pop(kindREQ)
		n.tick()
	}
	n.pop(kindREJ)
	equal(t, client.expect(abi.CMUnreachable).Status, -int32(syscall.ETIMEDOUT))
	equal(t, n.now.Sub(0).Round(time.Second), 17*time.Second)
	n.finish()
}

func TestSlowProgramsGetMoreTime(t *testing.T) {
	n, l, client, server := requested(t)
	n.tick()
	n.pass(kindREQ, kindMRA)
	l.expect()
	equal(t, n.deadline(), n.now.Add(serviceTimeout.duration()+responseTimeout.duration()))

	server.accept()
	n.pass(kindREP)
	n.tick()
	n.pass(kindREP, kindMRA)
	client.expect(abi.CMConnectResponse)
	equal(t, n.deadline(), n.now.Add(serviceTimeout.duration()+responseTimeout.duration()))
}

func TestLostRejectionIsRepeatedWithItsData(t *testing.T) {
	n, l, client, server := requested(t)
	check(t, server.Reject(n.now, 0, server.params()))
	server.close()
	n.pop(kindREJ)
	n.tick()
	n.pass(kindREQ, kindREJ)
	e := client.expect(abi.CMRejected)
	equal(t, e.Status, int32(reasonApplication))
	equal(t, senderOf(e), server.qpn)
	l.expect()
}

func TestLostRTU(t *testing.T) {
	t.Run("is repeated", func(t *testing.T) {
		n, _, _, server := responded(t)
		n.pop(kindRTU)
		n.tick()
		n.pass(kindREP, kindRTU)
		server.expect(abi.CMEstablished)
	})
	t.Run("is replaced by data", func(t *testing.T) {
		n, _, _, server := responded(t)
		check(t, server.Notify())
		n.pass(kindRTU)
		server.expect(abi.CMEstablished)
		wantError(t, server.Notify(), syscall.EISCONN)
	})
	t.Run("is implied by a DREQ", func(t *testing.T) {
		n, _, client, server := responded(t)
		n.pop(kindRTU)
		client.close()
		n.pass(kindDREQ, kindDREP)
		server.expect(abi.CMEstablished, abi.CMDisconnected)
	})
}

func TestDisconnect(t *testing.T) {
	t.Run("from both ends", func(t *testing.T) {
		n, _, client, server := connected(t)
		check(t, client.Disconnect(n.now))
		check(t, server.Disconnect(n.now))
		n.flush()
		client.expect(abi.CMDisconnected)
		server.expect(abi.CMDisconnected)
	})
	t.Run("after the peer has forgotten", func(t *testing.T) {
		n, _, client, server := connected(t)
		check(t, client.Disconnect(n.now))
		n.pass(kindDREQ)
		n.pop(kindDREP)
		n.tick()
		equal(t, len(server.host.byLocal), 0)
		n.tick()
		n.pass(kindDREQ, kindDREP)
		equal(t, client.expect(abi.CMDisconnected).Status, 0)
	})
	t.Run("from a dead peer", func(t *testing.T) {
		n, _, client, _ := connected(t)
		check(t, client.Disconnect(n.now))
		for n.tick() {
			n.queue = nil
		}
		equal(t, client.events[0].Status, -int32(syscall.ETIMEDOUT))
		client.expect(abi.CMDisconnected, abi.CMTimewaitExit)
	})
	t.Run("is not for others to do", func(t *testing.T) {
		n, _, client, server := connected(t)
		client.close()
		d := n.pop(kindDREQ)
		n.deliver(datagram{Path{d.path.Local, clientIP.Next()}, d.mad})
		dreq, _ := decode(d.mad)
		dreq.qpn++
		n.deliver(datagram{d.path, dreq.encode()})
		server.expect()
	})
}

func TestReusedQPEndsItsStaleConnection(t *testing.T) {
	n, l, client, server := connected(t)
	client.host.forget(client.ID) // As after a restart.
	again := client.host.resolve(ib.RC, serverAddress)
	check(t, again.Connect(n.now, client.params()))
	n.flush()
	equal(t, again.expect(abi.CMRejected).Status, int32(reasonStale))
	server.expect(abi.CMDisconnected)

	check(t, client.host.resolve(ib.RC, serverAddress).Connect(n.now, client.params()))
	n.flush()
	l.expect(abi.CMConnectRequest)
}

func TestFloodIsBoundedByTheBacklog(t *testing.T) {
	const backlog, flood = 8, 1000
	n, a, b := twoHosts(t)
	l := b.listen(serverAddress, backlog)
	for range flood { // Taking a request back does not make room either.
		client := a.dial(ib.RC, serverAddress)
		n.flush()
		client.close()
		n.flush()
	}
	equal(t, len(l.events), backlog)
	equal(t, len(b.byLocal), backlog)
	equal(t, b.counters[countBacklogFull], flood-backlog)

	_, err := l.tryTake(l.events[0])
	wantError(t, err, syscall.ECONNABORTED)
	client := a.dial(ib.RC, serverAddress)
	n.pass(kindREQ)
	equal(t, len(l.events), backlog+1)
	l.close()
	n.pass(kindREJ)
	client.expect(abi.CMRejected)
	n.finish()
}

func TestClosedIDsAreBounded(t *testing.T) {
	n, a, _ := twoHosts(t)
	for range maxOrphans + 5 {
		a.dial(ib.RC, serverAddress).close()
		n.queue, n.history, n.ends = nil, nil, nil
	}
	equal(t, a.Size(), maxOrphans)
	equal(t, a.counters[countEvicted], 5)
	n.finish()
}

func TestSIDR(t *testing.T) {
	n, a, b := twoHosts(t)
	client := a.dial(ib.UD, serverAddress)
	n.pass(kindSIDRRequest, kindSIDRReply)
	equal(t, client.expect(abi.CMUnreachable).Status, int32(sidrNoListener))

	l := b.newEnd(ib.UD).listenOn(serverAddress, 1)
	client = a.dial(ib.UD, serverAddress)
	n.pass(kindSIDRRequest)
	equal(t, senderOf(l.events[0]), client.qpn)
	server := l.take()
	server.accept()
	server.close()
	n.pop(kindSIDRReply)
	n.tick()
	n.pass(kindSIDRRequest, kindSIDRReply)
	e := client.expect(abi.CMEstablished)
	equal(t, [...]ib.QPN{e.Params.QPN, senderOf(e)}, [...]ib.QPN{server.qpn, server.qpn})
	equal(t, e.Params.QKey, abi.CMQKey)
	equal(t, e.Path.Dest.Addr(), serverAddress.Addr())
	l.expect()
	n.finish()
}

func TestSharingAPort(t *testing.T) {
	const none = abi.CMOptionTOS
	for _, c := range []struct {
		first, second string
		option        abi.CMOption
		want          error
	}{
		{"192.0.2.1:7", "192.0.2.1:7", none, syscall.EADDRINUSE},
		{"192.0.2.1:7", "0.0.0.0:7", none, syscall.EADDRINUSE},
		{"[::]:7", "192.0.2.1:7", none, syscall.EADDRINUSE},
		{"[::]:7", "0.0.0.0:7", abi.CMOptionV6Only, nil},
		{"0.0.0.0:7", "[::1]:7", none, nil},
		{"192.0.2.1:7", "127.0.0.1:7", none, nil},
		{"192.0.2.1:7", "192.0.2.1:7", abi.CMOptionReuse, nil},
		{"192.0.2.1:7", "192.0.2.9:8", none, syscall.EADDRNOTAVAIL},
	} {
		_, _, h := twoHosts(t)
		first, second := h.newEnd(ib.RC), h.newEnd(ib.RC)
		check(t, first.SetOption(c.option, 1))
		check(t, second.SetOption(c.option, 1))
		check(t, first.Bind(netip.MustParseAddrPort(c.first)))
		wantError(t, second.Bind(netip.MustParseAddrPort(c.second)), c.want)
		check(t, h.newEnd(ib.UD).Bind(netip.MustParseAddrPort(c.first)))
		if c.option == abi.CMOptionReuse {
			wantError(t, second.Listen(1), syscall.EADDRINUSE)
			first.close()
			check(t, second.Listen(1))
		}
	}
}
