package abi

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/rxed/rxed/transport/ib"
)

// structures returns every structure that crosses the ABI, by name.
func structures() map[string]reflect.Type {
	all := map[string]reflect.Type{}
	var add func(reflect.Type)
	add = func(t reflect.Type) {
		switch {
		case t.Kind() == reflect.Array:
			add(t.Elem())
		case t.Kind() == reflect.Struct && t.PkgPath() != "sync/atomic":
			all[t.Name()] = t
			for field := range t.Fields() {
				add(field.Type)
			}
		}
	}
	add(reflect.TypeFor[struct {
		RingHeader
		SendEntry
		RecvEntry
		CQEntry
		ib.SGE
		WorkerStatus
		Doorbell
		MessageHeader
		Event
		CMEvent
		DeliveryHeader
		Delivery
	}]())
	delete(all, "")
	for _, d := range Definitions {
		add(d.Request)
		add(d.Reply)
	}
	return all
}

// Messages are encoded without padding and read by C with it, so there must be none.
func TestNoImplicitPadding(t *testing.T) {
	for name, s := range structures() {
		var end uintptr
		for field := range s.Fields() {
			if field.Offset != end {
				t.Errorf("%s has a hole before %s", name, field.Name)
			}
			end = field.Offset + field.Type.Size()
		}
		if end != s.Size() {
			t.Errorf("%s has a hole at its end", name)
		}
	}
}

func TestSizeConstants(t *testing.T) {
	all := structures()
	for name, size := range map[string]uintptr{
		"RingHeader": RingHeaderSize, "SendEntry": SendEntrySize, "RecvEntry": RecvEntrySize, "CQEntry": CQEntrySize, "SGE": SGESize,
		"WorkerStatus": WorkerStatusSize, "Doorbell": DoorbellSize, "MessageHeader": MessageHeaderSize,
		"DeliveryHeader": DeliveryHeaderSize, "Delivery": DeliverySize,
	} {
		if got := all[name].Size(); got != size {
			t.Errorf("%s has %d bytes, and its constant says %d", name, got, size)
		}
	}
}

func TestCallsHaveTheirOwnCodesAndFitAMessage(t *testing.T) {
	names := map[Code]string{}
	for _, d := range Definitions {
		if other, taken := names[d.Code]; taken {
			t.Errorf("%s and %s have the code %d", d.Name, other, d.Code)
		}
		names[d.Code] = d.Name
		if MessageHeaderSize+max(d.Request.Size(), d.Reply.Size()) > MaxMessage {
			t.Errorf("%s does not fit a message", d.Name)
		}
	}
}

// describe gives a structure's size, and the offset of each field.
func describe(s reflect.Type) string {
	text := fmt.Sprintf("%s %d:", s.Name(), s.Size())
	for field := range s.Fields() {
		if field.Name != "_" {
			text += fmt.Sprintf(" %s@%d", field.Name, field.Offset)
		}
	}
	return text
}

// Clients are built against these layouts. Anything but a new field at the end of a message, or
// in the padding at the end of an entry, needs a new Version.
func TestLayoutsOfVersion1(t *testing.T) {
	if Version != 1 {
		t.Fatal("record the layouts of the new version")
	}
	all := structures()
	for want := range strings.SplitSeq(strings.TrimSpace(layouts), "\n") {
		name, _, _ := strings.Cut(want, " ")
		if s, ok := all[name]; !ok {
			t.Errorf("%s is gone", name)
		} else if got := describe(s); got != want {
			t.Errorf("\ngot  %s\nwant %s", got, want)
		}
	}
}

const layouts = `
AHRequest 28: PD@0 Path@4
CQEntry 64: ID@0 Time@8 Length@16 Imm@20 QPN@24 SrcQP@28 Status@32 Cause@33 Op@34 Flags@35 Delivery@40
CQRequest 8: Depth@0 Channel@4
Delivery 16: Addr@0 Length@8
DeliveryHeader 128: Tail@0 Head@64
DeviceReply 1624: Name@0 Interface@32 GUID@64 Workers@72 MTU@76 Up@80 Loopback@81 GIDs@88
DeviceRequest 4: Index@0
Doorbell 8384: Top@0 CPU@8 Kicked@12 Parked@16 Middle@64 Leaves@192
Empty 0:
Event 8: Kind@0 Type@1 Cause@2 Handle@4
GIDEntry 24: GID@0 Interface@16 VLAN@20
GuardRequest 16: Addr@0 Value@8
HelloReply 4: Devices@0
HelloRequest 4: Version@0
KeyReply 8: Handle@0 Key@4
MRRequest 32: Addr@0 Length@8 IOVA@16 PD@24 Access@28
MWRequest 8: PD@0 Type@4
MessageHeader 8: Code@0 Errno@4
ModifyRequest 72: QP@0 Mask@4 Attr@8
MulticastRequest 20: QP@0 Group@4
Object 4: Handle@0
OpenQPRequest 8: XRCD@0 QPN@4
OpenReply 8: Workers@0 Features@4
Path 24: Dest@0 FlowLabel@16 SourceIndex@20 HopLimit@21 TrafficClass@22 ServiceLevel@23
PauseRequest 4: Paused@0
QPAttr 64: Path@0 Access@24 MTU@28 DestQP@32 SendPSN@36 RecvPSN@40 QKey@44 PKeyIndex@48 Port@50 State@51 CurrentState@52 Timeout@53 RetryCount@54 RNRRetry@55 MinRNRTimer@56 MaxReads@57 MaxPeerReads@58 NotifyDrained@59 Draining@60 Cause@61
QPReply 40: Handle@0 QPN@4 Worker@8 Doorbell@12 Send@16 Recv@28
QPRequest 44: PD@0 SendCQ@4 RecvCQ@8 SRQ@12 XRCD@16 SendDepth@20 RecvDepth@24 SendSGE@28 RecvSGE@32 Inline@36 Type@40 SignalAll@41
QueueReply 20: Handle@0 Ring@4 Number@16
RecvEntry 16: ID@0 Count@8
ReportRequest 4: Kind@0
ReregisterRequest 40: Region@0 MR@32 KeepKey@36
ResizeRequest 8: Handle@0 Depth@4
RingHeader 192: Tail@0 Head@64 State@128 Armed@132
RingLayout 12: Offset@0 Slots@4 Stride@8
SGE 16: Addr@0 Length@8 Key@12
SRQLimit 8: SRQ@0 Limit@4
SRQRequest 20: PD@0 XRCD@4 CQ@8 Depth@12 SGE@16
SendEntry 64: ID@0 Op@8 Flags@9 Count@10 Imm@12 RemoteAddr@16 Operand@24 Compare@32 RKey@40 Dest@44 QKey@48 AH@52 Region@56 Access@60
WorkerStatus 64: Asleep@0 CPU@4
XRCDRequest 4: Create@0 Exclusive@1
`
