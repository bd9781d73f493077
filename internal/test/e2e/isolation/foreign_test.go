package isolation

import (
	"fmt"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/ib"
)

func TestKeysAreUnpredictableAndNotSoonReused(t *testing.T) {
	const count = 512
	seen, steps := map[ib.Key]bool{}, map[ib.Key]bool{}
	var ones [32]int
	for range 2 { // A new daemon must not repeat the last one's keys either.
		c, last := loopback(t).raw(t, alice), ib.Key(0)
		fd := c.region().fd
		for range count / 2 {
			mr := call(c, abi.RegisterMR, abi.MRRequest{PD: c.pd}, fd)
			call(c, abi.Destroy, abi.Object{Handle: mr.Handle})
			seen[mr.Key], steps[mr.Key-last], last = true, true, mr.Key
			for bit := range ones {
				ones[bit] += int(mr.Key >> bit & 1)
			}
		}
	}
	// Random keys fail these checks once in a billion runs.
	if len(seen) < count-1 || len(steps) < count-1 {
		t.Errorf("%d keys have %d values and %d distances", count, len(seen), len(steps))
	}
	for bit, n := range ones {
		if n < count/4 || n > count*3/4 {
			t.Errorf("bit %d is set in %d of %d keys", bit, n, count)
		}
	}
}

func TestAnothersHandlesAreRefused(t *testing.T) {
	d := loopback(t)
	owner, c := d.raw(t, bob), d.raw(t, alice)
	own := c.cq(1).handle
	for range 8 { // Handles count up on each connection, so get beyond the other's.
		call(owner, abi.AllocPD, abi.Empty{})
	}
	pd, cq, mr := call(owner, abi.AllocPD, abi.Empty{}).Handle, owner.cq(1), owner.region().Handle
	qp, channel := owner.qp(ib.UD, cq, 1).Handle, rig.Must(makeChannel(owner))(t)
	srq, xrcd := call(owner, abi.CreateSRQ, abi.SRQRequest{PD: pd, Depth: 1}).Handle, rig.Must(makeXRCD(owner))(t)
	id := call(owner, abi.CMCreate, abi.CMCreateRequest{Space: abi.CMSpaceTCP}).Handle
	for name, err := range map[string]error{
		"PD of a window":  rig.Err(abi.AllocMW.Do(c.Conn, abi.MWRequest{PD: pd, Type: 1})),
		"PD of an AH":     rig.Err(abi.CreateAH.Do(c.Conn, abi.AHRequest{PD: pd, Path: c.path()})),
		"PD of a QP":      rig.Err(abi.CreateQP.Do(c.Conn, abi.QPRequest{Type: ib.RC, PD: pd, SendCQ: own, RecvCQ: own})),
		"CQ of a QP":      rig.Err(abi.CreateQP.Do(c.Conn, abi.QPRequest{Type: ib.RC, PD: c.pd, SendCQ: own, RecvCQ: cq.handle})),
		"SRQ of a QP":     rig.Err(abi.CreateQP.Do(c.Conn, abi.QPRequest{Type: ib.RC, PD: c.pd, SendCQ: own, RecvCQ: own, SRQ: srq})),
		"domain of a QP":  rig.Err(abi.CreateQP.Do(c.Conn, abi.QPRequest{Type: ib.XRCTarget, XRCD: xrcd})),
		"channel of a CQ": rig.Err(abi.CreateCQ.Do(c.Conn, abi.CQRequest{Depth: 1, Channel: channel})),
		"reregister":      rig.Err(abi.ReregisterMR.Do(c.Conn, abi.ReregisterRequest{MR: mr, Region: abi.MRRequest{PD: c.pd}})),
		"resize CQ":       rig.Err(abi.ResizeCQ.Do(c.Conn, abi.ResizeRequest{Handle: cq.handle, Depth: 2})),
		"resize SRQ":      rig.Err(abi.ResizeSRQ.Do(c.Conn, abi.ResizeRequest{Handle: srq, Depth: 2})),
		"modify QP":       rig.Err(abi.ModifyQP.Do(c.Conn, abi.ModifyRequest{QP: qp, Mask: ib.AttrState})),
		"listen":          rig.Err(abi.CMListen.Do(c.Conn, abi.CMListenRequest{ID: id})),
	} {
		t.Run(name, func(t *testing.T) { rig.Refused(t, err, unix.EINVAL, "another connection") })
	}
	for _, h := range []abi.Handle{id, qp, srq, xrcd, channel, mr, cq.handle, pd} {
		rig.Refused(t, rig.Err(abi.Destroy.Do(c.Conn, abi.Object{Handle: h})), unix.EINVAL, "another connection")
		call(owner, abi.Destroy, abi.Object{Handle: h})
	}
}

func TestAnothersKeysOpenNothing(t *testing.T) {
	d := loopback(t)
	owner, c := d.raw(t, bob), d.raw(t, alice)
	secret, mine := owner.region(), c.region()
	pattern := testhost.Pattern(regionSize, 1)
	copy(secret.bytes, pattern)
	theirs, ours := ib.SGE{Key: secret.Key, Length: 8}, ib.SGE{Key: mine.Key, Length: 8}
	window, theirWindow := call(c, abi.AllocMW, abi.MWRequest{PD: c.pd, Type: 2}).Key, call(owner, abi.AllocMW, abi.MWRequest{PD: owner.pd, Type: 2}).Key
	for _, attempt := range []struct {
		request abi.SendEntry
		data    ib.SGE
		want    ib.Status
	}{
		{abi.SendEntry{Op: ib.OpWrite, RKey: mine.Key}, ours, ib.StatusSuccess},
		{abi.SendEntry{Op: ib.OpWrite, RKey: mine.Key}, theirs, ib.StatusLocalProtection},
		{abi.SendEntry{Op: ib.OpRead, RKey: mine.Key}, theirs, ib.StatusLocalProtection},
		{abi.SendEntry{Op: ib.OpWrite, RKey: secret.Key}, ours, ib.StatusRemoteAccess},
		{abi.SendEntry{Op: ib.OpRead, RKey: secret.Key}, ours, ib.StatusRemoteAccess},
		{abi.SendEntry{Op: ib.OpFetchAdd, RKey: secret.Key, Operand: 1}, ours, ib.StatusRemoteAccess},
		{abi.SendEntry{Op: ib.OpLocalInvalidate, RKey: secret.Key}, ours, ib.StatusWindowBind},
		{abi.SendEntry{Op: ib.OpBindWindow, RKey: window, Region: secret.Key, Operand: 8}, ours, ib.StatusWindowBind},
		{abi.SendEntry{Op: ib.OpBindWindow, RKey: theirWindow, Region: mine.Key, Operand: 8}, ours, ib.StatusWindowBind},
		{abi.SendEntry{Op: ib.OpBindWindow, RKey: window, Region: mine.Key, Operand: 8}, ours, ib.StatusSuccess},
	} {
		q, _ := c.loop(ib.RC, 1)
		q.do(attempt.request, attempt.data, attempt.want)
	}
	q, peer := c.loop(ib.RC, 1)
	peer.receive(theirs)
	q.do(abi.SendEntry{Op: ib.OpSend}, ours, ib.StatusRemoteOperation)

	if string(secret.bytes) != string(pattern) || !isZero(mine.bytes) {
		t.Error("bytes have moved between the two users' regions")
	}
	q, _ = owner.loop(ib.RC, 1)
	q.do(abi.SendEntry{Op: ib.OpWrite, RKey: secret.Key, RemoteAddr: 8}, theirs, ib.StatusSuccess)
}

func TestAnothersAddressHandleLeadsNowhere(t *testing.T) {
	d := loopback(t)
	send := func(c *raw, ah abi.Handle, want ib.Status) {
		q := c.qp(ib.UD, c.cq(1), 1).connect(abi.GID{}, 0)
		q.do(abi.SendEntry{Op: ib.OpSend, AH: ah, Dest: uint32(q.QPN)}, ib.SGE{Key: c.region().Key, Length: 1}, want)
	}
	owner := d.raw(t, bob)
	ah := call(owner, abi.CreateAH, abi.AHRequest{PD: owner.pd, Path: owner.path()}).Handle
	send(owner, ah, ib.StatusSuccess)
	send(d.raw(t, alice), ah, ib.StatusLocalQPOperation)
}

func TestAnothersXRCQueuesAreOutOfReach(t *testing.T) {
	d := loopback(t)
	owner, c := d.raw(t, bob), d.raw(t, alice)
	theirDomain, domain := rig.Must(makeXRCD(owner))(t), rig.Must(makeXRCD(c))(t)
	theirTarget := call(owner, abi.CreateQP, abi.QPRequest{Type: ib.XRCTarget, XRCD: theirDomain})
	rig.Refused(t, rig.Err(abi.OpenQP.Do(c.Conn, abi.OpenQPRequest{XRCD: domain, QPN: theirTarget.QPN})), unix.EINVAL)

	srq := call(owner, abi.CreateSRQ, abi.SRQRequest{PD: owner.pd, XRCD: theirDomain, CQ: owner.cq(1).handle, Depth: 1})
	secret := owner.region()
	target := &rawQP{QPReply: call(c, abi.CreateQP, abi.QPRequest{Type: ib.XRCTarget, XRCD: domain}), owner: c}
	q := c.qp(ib.XRCInitiator, c.cq(1), 1).connect(c.gid, target.QPN)
	a := abi.QPAttr{Port: 1, Access: ib.AccessRemote, Path: c.path(), MTU: 1024, DestQP: q.QPN, MaxPeerReads: 1}
	target.moveTo(ib.StateInit, a, ib.AttrPort|ib.AttrPKeyIndex|ib.AttrAccess)
	target.moveTo(ib.StateRTR, a, ib.AttrPath|ib.AttrMTU|ib.AttrDestQPN|ib.AttrRecvPSN|ib.AttrMaxPeerReads|ib.AttrMinRNRTimer)
	mine := c.region()
	mine.bytes[0] = 1
	q.do(abi.SendEntry{Op: ib.OpWrite, Dest: uint32(srq.Number), RKey: secret.Key}, ib.SGE{Key: mine.Key, Length: 1}, ib.StatusRemoteInvalidRequest)
	if !isZero(secret.bytes) {
		t.Error("the region was written")
	}
}

func TestADoorbellNumberMeansNothingOnAnotherConnection(t *testing.T) {
	d := loopback(t)
	owner, c := d.raw(t, bob), d.raw(t, alice)
	write := func(c *raw) (abi.SendEntry, ib.SGE) {
		key := c.region().Key
		return abi.SendEntry{Op: ib.OpWrite, RKey: key}, ib.SGE{Key: key, Length: 1}
	}
	theirs, _ := owner.loop(ib.RC, 1)
	mine, _ := c.loop(ib.RC, 1)
	if mine.Doorbell != theirs.Doorbell {
		t.Fatalf("the first doorbell numbers are %d and %d", mine.Doorbell, theirs.Doorbell)
	}
	request, data := write(c)
	mine.do(request, data, ib.StatusSuccess) // By now the QPs have had the turn that follows a change of state.
	theirs.write(write(owner))
	mine.do(request, data, ib.StatusSuccess)
	if a := call(owner, abi.QueryQP, abi.Object{Handle: theirs.Handle}); a.SendPSN != 0 {
		t.Fatal("the other's request was sent")
	}
	theirs.ring()
	theirs.cq.expect(ib.StatusSuccess)
}

// A QP's number and PSN are all that it takes to pass for its peer.
func TestAnothersQPsCannotBeListedFailedOrWatched(t *testing.T) {
	d := loopback(t)
	c := d.raw(t, alice)
	theirs, _ := d.raw(t, bob).loop(ib.RC, 1)
	mine := c.qp(ib.RC, c.cq(1), 1)
	if qps := rig.Must(report.QPs(c.Conn))(t); len(qps) != 1 || qps[0].QPN != mine.QPN {
		t.Errorf("a user with QP %d sees %+v", mine.QPN, qps)
	}
	if qps := d.QPs(t); len(qps) != 3 {
		t.Errorf("root sees %+v", qps)
	}
	rig.Refused(t, rig.Err(abi.FailQP.Do(c.Conn, abi.FailRequest{QPN: theirs.QPN})), unix.EPERM)
	rig.Refused(t, rig.Err(abi.SetFaults.Do(c.Conn, abi.Faults{Loss: 1})), unix.EPERM)
	rig.Refused(t, rig.Err(abi.Capture.Do(c.Conn, abi.Empty{})), unix.EPERM)
}

func TestTheWorkersStatusCannotBeWritten(t *testing.T) {
	c := loopback(t).raw(t, alice)
	reopened := rig.Must(unix.Open(fmt.Sprint("/proc/self/fd/", c.status), unix.O_RDWR|unix.O_CLOEXEC, 0))(t)
	defer abi.CloseAll(reopened)
	for _, fd := range []int{c.status, reopened} {
		rig.Refused(t, rig.Err(abi.Map(fd, abi.WorkerStatusSize)), unix.EPERM)
		rig.Refused(t, rig.Err(unix.Pwrite(fd, []byte{1}, 0)), unix.EPERM)
		rig.Refused(t, unix.Ftruncate(fd, 0), unix.EPERM)
		rig.Refused(t, punch(fd, abi.WorkerStatusSize), unix.EPERM)
		view := rig.Must(unix.Mmap(fd, 0, abi.WorkerStatusSize, unix.PROT_READ, unix.MAP_SHARED))(t)
		rig.Refused(t, unix.Mprotect(view, unix.PROT_READ|unix.PROT_WRITE), unix.EACCES)
		abi.Unmap(view)
	}
}
