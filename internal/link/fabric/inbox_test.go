package fabric

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
)

func newInbox(t *testing.T) *Inbox {
	t.Helper()
	in, err := NewInbox()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(in.Close)
	return in
}

// offer sends one frame as a batch, and reports whether there was room.
func offer(in *Inbox, frame []byte) bool {
	defer in.Commit()
	room := make([][]byte, 1)
	fits := in.Reserve(room, []int{len(frame)}) == 1
	copy(room[0], frame)
	return fits
}

// each passes the frames of one Receive to a function, and returns their number.
func each(in *Inbox, handle func(frame []byte)) int {
	return in.Receive(func(frames [][]byte) {
		for _, frame := range frames {
			handle(frame)
		}
	})
}

// numbered returns a sender's nth frame. The sizes cover all up to link.MaxFrame.
func numbered(sender byte, n int) []byte {
	return append([]byte{sender}, bytes.Repeat([]byte{byte(n)}, n*997%link.MaxFrame)...)
}

func isReadable(t *testing.T, in *Inbox, timeoutMillis int) bool {
	t.Helper()
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(in.Descriptors()[0]), Events: unix.POLLIN}}, timeoutMillis)
		if err == nil {
			return n > 0
		}
		if !errors.Is(err, unix.EINTR) {
			t.Fatal(err)
		}
	}
}

func TestInboxKeepsEachSendersOrderAndMissesNoWakeUp(t *testing.T) {
	const senders, count = 3, link.MaxFrame
	in := newInbox(t)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer in.Close() // After a failure, this lets the senders finish.
	for id := range byte(senders) {
		sending.Go(func() {
			for n := range count {
				for frame := numbered(id, n); !offer(in, frame); {
					runtime.Gosched()
				}
			}
		})
	}
	var next [senders]int
	for left := senders * count; left > 0; {
		if in.Sleep() != 0 && !isReadable(t, in, 60_000) {
			t.Fatalf("no wake-up with %d frames to go", left)
		}
		in.Wake()
		left -= each(in, func(frame []byte) {
			id := frame[0]
			if !bytes.Equal(frame, numbered(id, next[id])) {
				t.Fatalf("frame %d of sender %d is wrong", next[id], id)
			}
			next[id]++
		})
	}
}

func TestAFullInboxPushesBack(t *testing.T) {
	in := newInbox(t)
	frame, sent := make([]byte, link.MaxFrame), 0
	for ; offer(in, frame); sent++ {
		if sent*link.MaxFrame > inboxSize {
			t.Fatal("it takes more than it holds")
		}
	}
	ignore := func([]byte) {}
	taken := each(in, ignore)
	for range taken {
		if !offer(in, frame) {
			t.Fatalf("taking %d frames did not make room for as many", taken)
		}
	}
	if offer(in, frame) {
		t.Errorf("taking %d frames made room for more", taken)
	}
	if got := each(in, ignore) + each(in, ignore) + each(in, ignore); got != sent {
		t.Errorf("%d frames came out, want %d", got, sent)
	}
}

func TestInboxWakesOnlyASleeper(t *testing.T) {
	in := newInbox(t)
	in.Reserve(make([][]byte, 1), []int{5})
	if each(in, func([]byte) {}) != 0 {
		t.Error("a frame arrived before the end of its batch")
	}
	in.Commit()
	if isReadable(t, in, 0) || in.Sleep() != 0 {
		t.Error("a receiver that was awake got the alarm, or may sleep on a frame")
	}
	if offer(in, []byte("next")); !isReadable(t, in, 0) {
		t.Error("a sleeper got no alarm")
	}
	if in.Wake(); isReadable(t, in, 0) {
		t.Error("the alarm outlasts the sleep")
	}
}

func TestAClosedInboxSwallowsFrames(t *testing.T) {
	in := newInbox(t)
	in.Close()
	for n := range 1000 {
		if !offer(in, numbered(0, n)) {
			t.Fatalf("frame %d has to wait for a receiver that is gone", n)
		}
	}
}
