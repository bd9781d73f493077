package control

import (
	"bytes"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/soak/usage"
	"github.com/rxed/rxed/transport/ib"
)

// The input of FuzzControl is a series of calls: the code, a byte of these flags, a length, and a
// request of that length.
const (
	byRoot = 1 << iota // On the second connection. The first is an ordinary user's.
	withMemfd
	withProcessMemory
)

// FuzzControl makes arbitrary calls on two connections. Each refusal must be one line with an
// errno, and when the connections end, no object, charge, descriptor or mapping may be left.
func FuzzControl(f *testing.F) {
	collectRarely(f)
	for _, seed := range soundCalls() {
		f.Add(seed)
	}
	memfd, _ := sceneMemory()
	f.Fuzz(func(t *testing.T, input []byte) {
		before, err := usage.Of(os.Getpid())
		must(t, err)
		b := newBench(t)
		sessions := []*session{b.newSession(60001), b.newSession(0)}
		for calls := 0; len(input) >= 3 && calls < 128; calls++ {
			code, flags, body := abi.Code(input[0]), input[1], input[3:][:min(int(input[2]), len(input)-3)]
			input = input[3+len(body):]
			var fds []int
			if flags&withMemfd != 0 {
				fds = append(fds, duplicate(t, memfd))
			}
			if flags&withProcessMemory != 0 {
				fd, err := unix.Open("/proc/self/mem", unix.O_RDONLY|unix.O_CLOEXEC, 0)
				must(t, err)
				fds = append(fds, fd)
			}
			_, err := dispatch(sessions[flags&byRoot], code, body, fds...)
			if err != nil && (!errors.As(err, new(unix.Errno)) || strings.Contains(err.Error(), "\n")) {
				t.Errorf("call %d: %q is not one line that wraps an errno", code, err)
			}
			b.settle()
		}
		b.close()
		awaitUsage(t, before)
	})
}

// awaitUsage waits, since a capture's descriptor is closed by a goroutine of its own.
func awaitUsage(t *testing.T, before usage.Usage) {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		now, err := usage.Of(os.Getpid())
		must(t, err)
		if now.Descriptors <= before.Descriptors && now.SharedMappings <= before.SharedMappings {
			return
		}
		if time.Since(start) > 8*time.Second {
			t.Fatalf("the process had %+v, and is left with %+v", before, now)
		}
	}
}

func encodeCall[Request, Reply comparable](c abi.Call[Request, Reply], r Request, flags byte) []byte {
	body := bytes.TrimRight(abi.Encode(r), "\x00")
	return append([]byte{byte(c.Code), flags, byte(len(body))}, body...)
}

// soundCalls returns lives of every kind of object. Handles count up from 1.
func soundCalls() (seeds [][]byte) {
	const pd, cq, first, second, third = 1, 2, 3, 4, 5
	open := func(flags byte) []byte {
		return slices.Concat(
			encodeCall(abi.Hello, abi.HelloRequest{Version: abi.Version}, flags), encodeCall(abi.Open, abi.DeviceRequest{}, flags),
			encodeCall(abi.AllocPD, abi.Empty{}, flags), encodeCall(abi.CreateCQ, abi.CQRequest{Depth: 4}, flags))
	}
	add := func(steps ...[]byte) {
		seed := slices.Concat(open(0), bytes.Join(steps, nil))
		seeds = append(seeds, slices.Clone(seed))
		for h := abi.Handle(third); h > 0; h-- {
			seed = append(seed, encodeCall(abi.Destroy, abi.Object{Handle: h}, 0)...)
		}
		seeds = append(seeds, seed)
	}
	region, group := abi.MRRequest{PD: pd, Length: 64, Access: allRights}, abi.GIDOf(groupIP)
	add(encodeCall(abi.AttachMemory, abi.Empty{}, withProcessMemory), encodeCall(abi.RegisterMR, region, 0), encodeCall(abi.RegisterMR, region, withMemfd),
		encodeCall(abi.ReregisterMR, abi.ReregisterRequest{MR: second, Region: region}, 0), encodeCall(abi.AllocMW, abi.MWRequest{PD: pd, Type: 2}, 0))
	add(encodeCall(abi.CreateChannel, abi.Empty{}, 0), encodeCall(abi.CreateCQ, abi.CQRequest{Depth: 1, Channel: first}, 0),
		encodeCall(abi.ResizeCQ, abi.ResizeRequest{Handle: second, Depth: 9}, 0), encodeCall(abi.CreateAH, abi.AHRequest{PD: pd, Path: pathTo(farIP)}, 0))
	for _, typ := range []ib.QPType{ib.RC, ib.UC, ib.UD, ib.XRCInitiator} {
		steps := [][]byte{
			encodeCall(abi.CreateSRQ, abi.SRQRequest{PD: pd, Depth: 2, SGE: 1}, 0),
			encodeCall(abi.CreateQP, abi.QPRequest{Type: typ, PD: pd, SendCQ: cq, RecvCQ: cq, SRQ: first, SendDepth: 2}, 0),
		}
		for _, r := range stepsToRTS(second, typ, farIP, firstQPN) {
			steps = append(steps, encodeCall(abi.ModifyQP, r, 0))
		}
		add(append(steps, encodeCall(abi.AttachMulticast, abi.MulticastRequest{QP: second, Group: group}, 0),
			encodeCall(abi.QueryQP, abi.Object{Handle: second}, 0), encodeCall(abi.Report, abi.ReportRequest{Kind: abi.ReportQPs}, 0),
			encodeCall(abi.ArmSRQ, abi.SRQLimit{SRQ: first, Limit: 1}, 0), encodeCall(abi.ResizeSRQ, abi.ResizeRequest{Handle: first, Depth: 4}, 0),
			encodeCall(abi.QuerySRQ, abi.Object{Handle: first}, 0), encodeCall(abi.FailQP, abi.FailRequest{QPN: firstQPN}, 0),
			encodeCall(abi.DetachMulticast, abi.MulticastRequest{QP: second, Group: group}, 0))...)
	}
	add(encodeCall(abi.OpenXRCD, abi.XRCDRequest{Create: true}, withMemfd), encodeCall(abi.CreateQP, abi.QPRequest{Type: ib.XRCTarget, XRCD: first}, 0),
		encodeCall(abi.CreateSRQ, abi.SRQRequest{PD: pd, XRCD: first, CQ: cq, Depth: 1}, 0), open(byRoot),
		encodeCall(abi.OpenXRCD, abi.XRCDRequest{}, byRoot|withMemfd), encodeCall(abi.OpenQP, abi.OpenQPRequest{XRCD: first, QPN: firstQPN}, byRoot))
	add(open(byRoot), encodeCall(abi.SetFaults, abi.Faults{Duplicate: 9}, byRoot), encodeCall(abi.QueryFaults, abi.Empty{}, 0), encodeCall(abi.Capture, abi.Empty{}, 0),
		encodeCall(abi.QueryDevice, abi.DeviceRequest{}, 0), encodeCall(abi.Report, abi.ReportRequest{Kind: abi.ReportStats}, 0))
	for _, space := range []abi.CMSpace{abi.CMSpaceTCP, abi.CMSpaceUDP} {
		add(soundCMCalls(space, first, second, third)...)
	}
	return seeds
}

func soundCMCalls(space abi.CMSpace, listener, active, passive abi.Handle) [][]byte {
	create, address := encodeCall(abi.CMCreate, abi.CMCreateRequest{Space: space}, 0), abi.CMAddressOf(netip.AddrPortFrom(benchIP, 5000))
	params, group := abi.CMParams{QPN: firstQPN}, abi.CMGroupRequest{ID: active, Group: abi.GIDOf(groupIP)}
	return [][]byte{
		create, create, create, encodeCall(abi.CMSetOption, abi.CMOptionRequest{ID: listener, Option: abi.CMOptionReuse}, 0),
		encodeCall(abi.CMBind, abi.CMBindRequest{ID: listener, Address: address}, 0), encodeCall(abi.CMListen, abi.CMListenRequest{ID: listener}, 0),
		encodeCall(abi.CMResolveAddr, abi.CMResolveRequest{ID: active, Dest: address}, 0), encodeCall(abi.CMJoin, group, 0),
		encodeCall(abi.CMResolveRoute, abi.Object{Handle: active}, 0), encodeCall(abi.CMConnect, abi.CMParamsRequest{ID: active, Params: params}, 0),
		encodeCall(abi.CMMigrate, abi.CMMigrateRequest{ID: active}, 0), encodeCall(abi.CMTakeRequest, abi.CMTake{ID: passive, Listener: listener, Request: 1}, 0),
		encodeCall(abi.CMQPAttr, abi.CMQPAttrRequest{ID: passive, State: ib.StateRTR}, 0), encodeCall(abi.CMAccept, abi.CMParamsRequest{ID: passive, Params: params}, 0),
		encodeCall(abi.CMEstablish, abi.Object{Handle: active}, 0), encodeCall(abi.CMNotify, abi.Object{Handle: passive}, 0),
		encodeCall(abi.CMQuery, abi.Object{Handle: passive}, 0), encodeCall(abi.CMDisconnect, abi.Object{Handle: active}, 0),
		encodeCall(abi.CMReject, abi.CMParamsRequest{ID: passive}, 0), encodeCall(abi.CMLeave, group, 0),
	}
}
