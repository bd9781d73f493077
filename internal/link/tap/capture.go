package tap

import (
	"encoding/binary"
	"io"
	"sync"
	"time"

	"github.com/rxed/rxed/internal/abi"
)

// captureBuffer is how far the reader of a capture may fall behind before frames are missed.
const captureBuffer = 16 << 20

// CaptureMemory is how much memory a capture takes.
const CaptureMemory = 2 * captureBuffer

// A Capture copies a device's frames to a stream, each behind an [abi.CaptureHeader]. Ports add to a
// buffer and a goroutine writes that out, so a slow reader costs captured frames and no traffic.
type Capture struct {
	tap *Tap

	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	missed  uint32
	stopped bool
}

// Capture starts a capture that takes over out. It returns nil if one is running already.
func (t *Tap) Capture(out io.WriteCloser) *Capture {
	c := &Capture{tap: t, pending: make([]byte, 0, captureBuffer)}
	c.changed.L = &c.mu
	if !t.capture.CompareAndSwap(nil, c) {
		return nil
	}
	go c.writeTo(out)
	return c
}

// Stop ends the capture. Its stream is closed once the frames so far have been written.
func (c *Capture) Stop() {
	c.tap.capture.Store(nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	c.changed.Signal()
}

// record adds a frame, and reports whether there was room.
func (c *Capture) record(frame []byte) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return true
	}
	if len(c.pending)+abi.CaptureHeaderSize+len(frame) > cap(c.pending) {
		c.missed++
		return false
	}
	b := binary.NativeEndian.AppendUint64(c.pending, uint64(time.Now().UnixNano()))
	b = binary.NativeEndian.AppendUint32(b, uint32(len(frame)))
	b = binary.NativeEndian.AppendUint32(b, c.missed)
	b = append(b, frame...)
	c.pending, c.missed = b, 0
	c.changed.Signal()
	return true
}

func (c *Capture) writeTo(out io.WriteCloser) {
	defer out.Close()
	for chunk := make([]byte, 0, captureBuffer); ; {
		c.mu.Lock()
		for len(c.pending) == 0 && !c.stopped {
			c.changed.Wait()
		}
		chunk, c.pending = c.pending, chunk[:0]
		c.mu.Unlock()
		if _, err := out.Write(chunk); err != nil || len(chunk) == 0 {
			return
		}
	}
}
