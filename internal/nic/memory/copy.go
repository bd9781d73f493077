package memory

import (
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/wire"
)

// Up to these sizes a copy is cheaper through the descriptor than by the pid.
const (
	smallCopy = 2048
	fewPieces = 2
)

// Counters count the copies between a shard and other processes.
type Counters struct{ ReadBytes, WrittenBytes, SystemCalls uint64 }

// A piece is bytes on their way to an address of a process.
type piece struct {
	data []byte
	addr uint64
	tail bool // It ends a message, so it must not land before the earlier pieces.
}

func (p *piece) end() uint64 { return p.addr + uint64(len(p.data)) }

// appendPayload adds the pieces of some bytes, which may be the last of a message. The kernel promises no
// order within one piece, and the tail must not announce a message that has a hole.
func appendPayload(pieces []piece, data []byte, addr uint64, last bool) []piece {
	if body := len(data) - abi.TailSize; last && body > 0 {
		return append(pieces, piece{data[:body], addr, false}, piece{data[body:], addr + uint64(body), true})
	}
	return append(pieces, piece{data, addr, last})
}

// read fills dst from a process.
func (c *Copier) read(p *Process, dst []byte, addr uint64) bool {
	if !c.settle(p, []piece{{data: dst, addr: addr}}) {
		return false
	}
	c.Counters.ReadBytes += uint64(len(dst))
	if len(dst) > smallCopy && c.readByPID(p, dst, addr) {
		return true
	}
	c.Counters.SystemCalls++
	n, _ := unix.Pread(p.fd, dst, int64(addr))
	return n == len(dst)
}

// write copies bytes, which may be the last of a message, to a process.
func (c *Copier) write(p *Process, src []byte, addr uint64, last bool) bool {
	c.pieces = appendPayload(c.pieces[:0], src, addr, last)
	return c.settle(p, c.pieces) && c.writePieces(p, c.pieces) == len(src)
}

// placeInProcess is [grant.place] for a grant in another process. All its packets share one system call.
func (c *Copier) placeInProcess(g *grant, run []wire.Packet, addr uint64) (n int, next uint64) {
	if c.deliver(g, run, addr) {
		return len(run), 0
	}
	c.pieces = c.pieces[:0]
	for ; n < len(run); n++ {
		p := &run[n]
		if startsWrite(p) {
			if p.RKey != g.key {
				break
			}
			addr = p.Addr
		}
		if !g.contains(addr, uint64(len(p.Payload))) {
			break
		}
		c.pieces = appendPayload(c.pieces, p.Payload, g.offset(addr), p.Opcode.Is(wire.Last))
		addr += uint64(len(p.Payload))
	}
	if !c.settle(g.process, c.pieces) {
		return 0, 0
	}
	written := c.writePieces(g.process, c.pieces)
	for i := range n {
		written -= len(run[i].Payload)
		if written < 0 {
			return i, outsideEveryGrant
		}
	}
	return n, addr
}

// outsideEveryGrant is an address at which no byte can be placed.
const outsideEveryGrant = 1<<64 - 1

// writePieces copies pieces in order, until one fails. It returns the number of bytes.
func (c *Copier) writePieces(p *Process, pieces []piece) (written int) {
	if len(pieces) > fewPieces || len(pieces) > 0 && len(pieces[0].data) > smallCopy {
		written = c.writeByPID(p, pieces)
		pieces = skip(pieces, written)
	}
	for len(pieces) > 0 {
		adjacent, size := c.join(pieces)
		c.Counters.SystemCalls++
		n := pwritev(p.fd, c.segments, pieces[0].addr)
		written += n
		if n < size {
			break
		}
		pieces = pieces[adjacent:]
	}
	c.Counters.WrittenBytes += uint64(written)
	return written
}

// skip takes n bytes off the front of some pieces.
func skip(pieces []piece, n int) []piece {
	for len(pieces) > 0 && n >= len(pieces[0].data) {
		n, pieces = n-len(pieces[0].data), pieces[1:]
	}
	if len(pieces) > 0 {
		pieces[0].data, pieces[0].addr = pieces[0].data[n:], pieces[0].addr+uint64(n)
	}
	return pieces
}

// join makes segments of the first pieces that are adjacent, and returns their number and size. The
// descriptor takes as long for each segment as for a page, so only a tail starts a new one.
func (c *Copier) join(pieces []piece) (n, size int) {
	c.segments, c.joined = c.segments[:0], c.joined[:0]
	start := 0
	for ; n < len(pieces) && pieces[n].addr == pieces[0].addr+uint64(size); n++ {
		if pieces[n].tail && n > 0 {
			c.segments, start = append(c.segments, iovec(c.joined[start:])), size
		}
		c.joined = append(c.joined, pieces[n].data...)
		size = len(c.joined)
	}
	c.segments = append(c.segments, iovec(c.joined[start:]))
	return n, size
}
