package inspect

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/rxed/rxed/internal/abi"
)

// A Capture is a running capture.
type Capture struct {
	device *Device
	handle abi.Handle
	stream *net.UnixConn
}

// Capture starts capturing. The daemon buffers some megabytes until WritePcapng reads them.
func (d *Device) Capture() (*Capture, error) {
	reply, fds, err := abi.Capture.Exchange(d.conn, abi.Empty{})
	if err != nil {
		return nil, fmt.Errorf("start a capture: %w", err)
	}
	stream, err := abi.AdoptSocket(fds[0])
	return &Capture{d, reply.Handle, stream}, err
}

// WritePcapng writes frames until the context ends, or until it has limit of them if that is not 0.
// It also returns how many the daemon had no room for. The file is whole even after an error.
func (c *Capture) WritePcapng(ctx context.Context, out io.Writer, limit uint64) (frames, missed uint64, err error) {
	defer c.stream.Close()
	// The daemon sends what it still has, and then ends the stream.
	defer context.AfterFunc(ctx, func() { _, _ = abi.Destroy.Do(c.device.conn, abi.Object{Handle: c.handle}) })()

	device := pcapgo.NgInterface{Name: c.device.Name, LinkType: layers.LinkTypeEthernet, TimestampResolution: 9}
	w, err := pcapgo.NewNgWriterInterface(out, device, pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "rxe capture"}})
	if err != nil {
		return 0, 0, fmt.Errorf("write the capture: %w", err)
	}
	in := bufio.NewReaderSize(c.stream, 1<<20)
	for err == nil && (limit == 0 || frames < limit) {
		if in.Buffered() == 0 { // Whoever reads a pipe wants to see each frame as it comes.
			if err = w.Flush(); err != nil {
				break
			}
		}
		header, frame, readErr := nextFrame(in)
		if readErr != nil {
			if ctx.Err() == nil || !errors.Is(readErr, io.EOF) {
				return frames, missed, cmp.Or(w.Flush(), abi.ErrDisconnected)
			}
			break
		}
		frames, missed = frames+1, missed+uint64(header.Missed)
		err = w.WritePacket(gopacket.CaptureInfo{Timestamp: time.Unix(0, header.Time), CaptureLength: len(frame), Length: len(frame)}, frame)
	}
	if err = cmp.Or(err, w.Flush()); err != nil {
		err = fmt.Errorf("write the capture: %w", err)
	}
	return frames, missed, err
}

// nextFrame returns a frame that is valid until the next read.
func nextFrame(in *bufio.Reader) (header abi.CaptureHeader, frame []byte, err error) {
	b, err := in.Peek(abi.CaptureHeaderSize)
	if err != nil {
		return header, nil, err
	}
	header = abi.Decode[abi.CaptureHeader](b)
	if b, err = in.Peek(abi.CaptureHeaderSize + int(header.Length)); err != nil {
		return header, nil, err
	}
	_, err = in.Discard(len(b))
	return header, b[abi.CaptureHeaderSize:], err
}
