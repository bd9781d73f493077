package nic

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
)

func init() { onDevice(abi.Capture, (*session).startCapture) }

const (
	// captureBuffer is how far the reader of a capture may fall behind before frames are missed.
	captureBuffer = 16 << 20
	// captureLinger is how long a capture that has ended waits for its reader.
	captureLinger = 5 * time.Second
)

// A capture copies the device's frames to a client. Workers add to a buffer, and a goroutine
// writes that out, so a slow reader costs captured frames and no traffic.
type capture struct {
	header
	conn *net.UnixConn

	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	missed  uint32
	ended   bool
}

// privileged reports whether the client may act on what is not its own.
func (s *session) privileged() bool { return s.peer.Uid == 0 || int(s.peer.Uid) == os.Geteuid() }

func (s *session) startCapture(abi.Empty) (abi.Object, error) {
	switch {
	case !s.privileged():
		return abi.Object{}, abi.Refuse(unix.EPERM, "a capture shows every user's data; run as root or as rxed's own user")
	case s.dev.workers[0].capture != nil:
		return abi.Object{}, abi.Refuse(unix.EBUSY, "%s is being captured already; stop that capture first", s.dev.name)
	}
	buffers := cost{resourceHeap: 2 * captureBuffer} // They last until the reader has had all.
	if err := s.account.charge(buffers); err != nil {
		return abi.Object{}, err
	}
	c := &capture{}
	c.changed.L = &c.mu
	err := s.create(c, resourceChannels, 2*captureBuffer, func() error {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("make a socket pair: %w; raise rxed's limit on open files", err)
		}
		s.returned = append(s.returned, fds[1])
		if c.conn, err = abi.AdoptSocket(fds[0]); err != nil {
			return err
		}
		c.pending = make([]byte, 0, captureBuffer)
		go func() {
			c.writeOut()
			s.account.refund(buffers)
		}()
		s.dev.setCapture(c)
		return nil
	})
	if err != nil {
		s.account.refund(buffers)
	}
	return abi.Object{Handle: c.handle}, err
}

func (d *Device) setCapture(c *capture) {
	for _, w := range d.workers {
		w.do(func() { w.capture = c })
	}
}

func (c *capture) release(s *session) {
	s.dev.setCapture(nil)
	_ = c.conn.SetWriteDeadline(time.Now().Add(captureLinger)) // It fails only if the writing has ended.
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	c.changed.Signal()
}

// record adds a frame to the capture that is running.
func (w *worker) record(frame []byte) {
	c := w.capture
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pending)+abi.CaptureHeaderSize+len(frame) > cap(c.pending) {
		c.missed++
		w.counters[dropCapture]++
		return
	}
	b := binary.NativeEndian.AppendUint64(c.pending, uint64(time.Now().UnixNano()))
	b = binary.NativeEndian.AppendUint32(b, uint32(len(frame)))
	b = binary.NativeEndian.AppendUint32(b, c.missed)
	b = append(b, frame...)
	c.pending, c.missed = b, 0
	c.changed.Signal()
}

func (c *capture) writeOut() {
	defer c.conn.Close()
	for chunk := make([]byte, 0, captureBuffer); ; {
		c.mu.Lock()
		for len(c.pending) == 0 && !c.ended {
			c.changed.Wait()
		}
		chunk, c.pending = c.pending, chunk[:0]
		c.mu.Unlock()
		if _, err := c.conn.Write(chunk); err != nil || len(chunk) == 0 {
			return
		}
	}
}
