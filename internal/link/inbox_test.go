package link

import (
	"bytes"
	"errors"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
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
func offer(s Sender, frame []byte) bool {
	defer s.Flush()
	room := s.Frame()
	if room != nil {
		s.Send(copy(room, frame))
	}
	return room != nil
}

// numbered returns a sender's nth frame. The sizes cover all up to MaxFrame.
func numbered(sender byte, n int) []byte {
	return append([]byte{sender}, bytes.Repeat([]byte{byte(n)}, n*997%MaxFrame)...)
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
	const senders, each = 3, MaxFrame
	in := newInbox(t)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer in.Close() // After a failure, this lets the senders finish.
	for id := range byte(senders) {
		sending.Go(func() {
			s := in.NewSender()
			for n := range each {
				for frame := numbered(id, n); !offer(s, frame); {
					runtime.Gosched()
				}
			}
		})
	}
	var next [senders]int
	for left := senders * each; left > 0; {
		if in.Sleep() && !isReadable(t, in, 60_000) {
			t.Fatalf("no wake-up with %d frames to go", left)
		}
		in.Wake()
		left -= in.Receive(32, func(frame []byte) {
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
	s, frame, sent := in.NewSender(), make([]byte, MaxFrame), 0
	for ; offer(s, frame); sent++ {
		if sent*MaxFrame > inboxSize {
			t.Fatal("it takes more than it holds")
		}
	}
	ignore := func([]byte) {}
	if in.Receive(1, ignore) != 1 || !offer(s, frame) || offer(s, frame) {
		t.Error("taking one frame did not make room for exactly one")
	}
	if got := in.Receive(2*sent, ignore); got != sent {
		t.Errorf("%d frames came out, want %d", got, sent)
	}
}

func TestInboxWakesOnlyASleeper(t *testing.T) {
	in := newInbox(t)
	s := in.NewSender()
	s.Send(copy(s.Frame(), "batch"))
	if in.Receive(1, func([]byte) {}) != 0 {
		t.Error("a frame arrived before the end of its batch")
	}
	s.Flush()
	if isReadable(t, in, 0) || in.Sleep() {
		t.Error("a receiver that was awake got the alarm, or may sleep on a frame")
	}
	if offer(s, []byte("next")); !isReadable(t, in, 0) {
		t.Error("a sleeper got no alarm")
	}
	if in.Wake(); isReadable(t, in, 0) {
		t.Error("the alarm outlasts the sleep")
	}
}

func TestAClosedInboxSwallowsFrames(t *testing.T) {
	in := newInbox(t)
	in.Close()
	s := in.NewSender()
	for n := range 1000 {
		if !offer(s, numbered(0, n)) {
			t.Fatalf("frame %d has to wait for a receiver that is gone", n)
		}
	}
}
