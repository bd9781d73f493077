package abi

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// FuzzRead sends arbitrary bytes and any number of descriptors over a control socket. A message
// within the limits must arrive whole. Any other must be an error that keeps no descriptor.
func FuzzRead(f *testing.F) {
	for _, size := range []int{0, MessageHeaderSize - 1, MessageHeaderSize, 100, MaxMessage, MaxMessage + 1} {
		for _, descriptors := range []uint8{0, 1, MaxDescriptors, MaxDescriptors + 2} {
			f.Add(bytes.Repeat([]byte{1}, size), descriptors)
		}
	}
	f.Fuzz(func(t *testing.T, message []byte, descriptors uint8) {
		socket, theirs, err := SocketPair()
		var pipe [2]int
		if err == nil {
			defer CloseAll(theirs)
			defer socket.Close()
			err = unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK)
		}
		if err != nil {
			t.Fatal(err)
		}
		defer CloseAll(pipe[0])
		message, sent := message[:min(len(message), 2*MaxMessage)], slices.Repeat(pipe[1:], int(descriptors)%128)
		if _, err := unix.SendmsgN(theirs, message, unix.UnixRights(sent...), nil, 0); err != nil {
			t.Fatal(err)
		}
		CloseAll(pipe[1])

		m, err := NewConn(socket).Read()
		switch sound := len(message) >= MessageHeaderSize && len(message) <= MaxMessage; {
		case err == nil && (!sound || len(m.FDs) != len(sent) || !bytes.Equal(append(Encode(m.MessageHeader), m.Body...), message)):
			t.Errorf("%x with %d descriptors arrived as %+v", message, len(sent), m)
		case err != nil && (sound && len(sent) <= MaxDescriptors || m.FDs != nil):
			t.Errorf("%d bytes with %d descriptors: %v, and descriptors %v", len(message), len(sent), err, m.FDs)
		}
		CloseAll(m.FDs...)
		if _, err := unix.Read(pipe[0], make([]byte, 1)); err != nil { // The pipe ends when no copy is left.
			t.Errorf("a descriptor is still open: %v", err)
		}
	})
}
