package sim

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"

	"github.com/rxed/rxed/transport"
)

// A Link is one direction of a cable. The zero value is perfect and infinitely fast. Its fields
// may be changed in mid-run.
type Link struct {
	Delay time.Duration
	Rate  float64 // Bits of frame per second.

	// The chance of each fault, per frame. Corrupt flips one bit.
	Loss, Duplicate, Reorder, Corrupt float64
	// MaxLate is the most by which a duplicate or a reordered frame is late. Each order of
	// magnitude below it is as likely as any other.
	MaxLate time.Duration

	Stats LinkStats

	free transport.Time // When the last frame will have left.
}

// LinkStats count the frames given to a link, and what it did to them.
type LinkStats struct{ Frames, Bytes, Lost, Duplicated, Reordered, Corrupted int }

// carry sends a frame after those that are waiting, and passes on what arrives of it.
func (l *Link) carry(n *Network, frame []byte, arrive func([]byte)) {
	l.Stats.Frames++
	l.Stats.Bytes += len(frame)
	l.free = max(l.free, n.now)
	if l.Rate > 0 {
		l.free += transport.Time(math.Round(float64(len(frame)) * 8e9 / l.Rate))
	}
	at := l.free.Add(l.Delay)
	if n.happens(l.Duplicate, &l.Stats.Duplicated) {
		twin := bytes.Clone(frame)
		n.At(at.Add(l.lateness(n)), func() { arrive(twin) })
	}
	if n.happens(l.Loss, &l.Stats.Lost) {
		return
	}
	if n.happens(l.Corrupt, &l.Stats.Corrupted) {
		frame[n.Rand.IntN(len(frame))] ^= 1 << n.Rand.IntN(8)
	}
	if n.happens(l.Reorder, &l.Stats.Reordered) {
		at = at.Add(l.lateness(n))
	}
	n.At(at, func() { arrive(frame) })
}

// lateness starts at 100 ns, below which few frames would be overtaken.
func (l *Link) lateness(n *Network) time.Duration {
	const least = 100
	return time.Duration(least * math.Pow(float64(max(l.MaxLate, least))/least, n.Rand.Float64()))
}

// backlog returns how many bytes wait to be sent.
func (l *Link) backlog(now transport.Time) int {
	return int(max(0, l.free.Sub(now).Seconds()) * l.Rate / 8)
}

// A Queue is the buffer of a switch port. The zero value is unbounded and marks nothing.
type Queue struct {
	Limit int // Bytes. A frame that does not fit is dropped.

	// With MarkMax set, the chance that an ECN-capable frame is marked rises from 0 at a depth of
	// MarkMin bytes to MarkChance at MarkMax. Beyond that it is 1.
	MarkMin, MarkMax int
	MarkChance       float64

	Stats QueueStats
}

// QueueStats count the frames that a queue dropped and marked. Peak is its greatest depth.
type QueueStats struct{ Dropped, Marked, Peak int }

// admit reports whether a frame fits behind depth bytes, and may mark it.
func (q *Queue) admit(n *Network, frame []byte, depth int) bool {
	if q.Limit > 0 && depth+len(frame) > q.Limit {
		q.Stats.Dropped++
		return false
	}
	q.Stats.Peak = max(q.Stats.Peak, depth+len(frame))
	if q.MarkMax > 0 && depth > q.MarkMin {
		chance := q.MarkChance * float64(depth-q.MarkMin) / float64(q.MarkMax-q.MarkMin)
		if (depth > q.MarkMax || n.Rand.Float64() < chance) && markCongested(frame) {
			q.Stats.Marked++
		}
	}
	return true
}

// markCongested sets both ECN bits of an untagged frame, if its sender has set one.
func markCongested(frame []byte) bool {
	ip := frame[14:]
	isIPv6, ecn := ip[0]>>4 == 6, byte(0x03)
	if isIPv6 {
		ecn = 0x30
	}
	if ip[1]&ecn == 0 {
		return false
	}
	added := ecn &^ ip[1]
	ip[1] |= ecn
	if !isIPv6 { // RFC 1624.
		sum := uint32(^binary.BigEndian.Uint16(ip[10:])) + uint32(added)
		binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	}
	return true
}
