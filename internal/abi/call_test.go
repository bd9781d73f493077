package abi

import (
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMessagesMayGrow(t *testing.T) {
	want := MWRequest{PD: 7, Type: 2}
	if got := Decode[MWRequest](append(Encode(want), 1, 2, 3, 4)); got != want {
		t.Errorf("with extra bytes: %+v", got)
	}
	if got := Decode[MWRequest](Encode(want)[:4]); got != (MWRequest{PD: 7}) {
		t.Errorf("with missing bytes: %+v", got)
	}
}

func TestAnyByteButZeroIsTrue(t *testing.T) {
	raw := Encode(ModifyRequest{Attr: QPAttr{MaxPeerReads: 9, NotifyDrained: true}})
	raw[slices.Index(raw, 1)] = 2
	if got := Decode[ModifyRequest](raw).Attr; got != (QPAttr{MaxPeerReads: 9, NotifyDrained: true}) {
		t.Errorf("got %+v", got)
	}
}

func TestPointersAreNotDecoded(t *testing.T) {
	defer func() {
		if recover() == nil {
			t.Error("it did not panic")
		}
	}()
	Decode[struct{ Names [1]string }](nil)
}

func TestDecodeDoesNotAllocate(t *testing.T) {
	raw := Encode(DeviceReply{Up: true})
	if n := testing.AllocsPerRun(10, func() { Decode[DeviceReply](raw) }); n != 0 {
		t.Errorf("it made %v allocations", n)
	}
}

func TestParseEventAgreesWithEncode(t *testing.T) {
	want := Event{Kind: EventAsync, Type: 15, Cause: 9, Handle: 0x01020304}
	if got := ParseEvent(Encode(want)); got != want {
		t.Errorf("got %+v", got)
	}
}

func TestDoorbellIsASet(t *testing.T) {
	var d Doorbell
	want := []uint32{0, 63, 64, 4095, 4096, MaxQPs - 1}
	for range 2 {
		for _, n := range slices.Backward(want) {
			if !d.Ring(n) || d.Ring(n) {
				t.Errorf("%d was not news exactly once", n)
			}
		}
		if got := d.Drain(nil, MaxQPs); !slices.Equal(got, want) {
			t.Errorf("drained %v", got)
		}
	}
	d.Top.Store(1<<64 - 1) // A client can write anything.
	if got := d.Drain(nil, MaxQPs); len(got) != 0 {
		t.Errorf("drained %v from an empty set", got)
	}
}

func TestSharedMemoryIsSealed(t *testing.T) {
	fd, mapping, err := NewReadOnlyMemory("test", 4096)
	if err != nil {
		t.Fatal(err)
	}
	defer CloseAll(fd)
	defer Unmap(mapping)
	_, mapErr := Map(fd, 4096)
	for name, err := range map[string]error{"shrink": unix.Ftruncate(fd, 0), "grow": unix.Ftruncate(fd, 8192), "write": mapErr} {
		if !errors.Is(err, unix.EPERM) {
			t.Errorf("trying to %s gave %v", name, err)
		}
	}
}
