package fakenic

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// AllAccess is every right that a peer or a receive can need.
const AllAccess = ib.AccessLocalWrite | ib.AccessRemote

// A Region is a range of memory under one key.
//
// A virtual region has no Bytes and so may have any size. It reads as a pattern that depends on
// the offset, and expects that same pattern to be written.
type Region struct {
	ib.SGE // The whole of it.
	Access ib.Access
	Bytes  []byte
	Window bool // It can be invalidated.

	Stored      uint64 // Bytes written to it.
	WrongStores int    // Writes to a virtual region that broke the pattern.
}

// Part returns n bytes of the region, from offset on.
func (r *Region) Part(offset, n int) ib.SGE {
	return ib.SGE{Addr: r.Addr + uint64(offset), Length: uint32(n), Key: r.Key}
}

// Memory is a protection domain. It implements [transport.Memory]. The zero value is empty.
type Memory struct {
	regions map[ib.Key]*Region
	made    uint32
}

// Add makes a region reachable by the key and at the address that it names.
func (m *Memory) Add(r *Region) *Region {
	if m.regions == nil {
		m.regions = map[ib.Key]*Region{}
	}
	m.regions[r.Key] = r
	return r
}

// NewKey returns a key that has not been handed out before.
func (m *Memory) NewKey() ib.Key {
	m.made++
	return ib.Key(1<<31 | m.made<<8)
}

// Register adds b under a new key, with all rights.
func (m *Memory) Register(b []byte) *Region {
	r := m.RegisterVirtual(uint32(len(b)))
	r.Bytes = b
	return r
}

// RegisterVirtual adds a virtual region under a new key, with all rights.
func (m *Memory) RegisterVirtual(size uint32) *Region {
	key := m.NewKey()
	return m.Add(&Region{SGE: ib.SGE{Addr: uint64(key) << 28, Length: size, Key: key}, Access: AllAccess})
}

// Revoke removes a key.
func (m *Memory) Revoke(key ib.Key) { delete(m.regions, key) }

func (m *Memory) find(key ib.Key, addr, length uint64, need ib.Access) (r *Region, offset uint64) {
	r = m.regions[key]
	if r == nil || r.Access&need != need || addr < r.Addr || length > uint64(r.Length) || addr-r.Addr > uint64(r.Length)-length {
		return nil, 0
	}
	return r, addr - r.Addr
}

// Allows implements [transport.Memory].
func (m *Memory) Allows(key ib.Key, addr uint64, length uint32, need ib.Access) bool {
	r, _ := m.find(key, addr, uint64(length), need)
	return r != nil
}

// Load implements [transport.Memory]. It insists that the bytes ahead could be read too.
func (m *Memory) Load(dst []byte, key ib.Key, addr uint64, need ib.Access, ahead uint32) bool {
	r, offset := m.find(key, addr, uint64(len(dst))+uint64(ahead), need)
	switch {
	case r == nil:
		return false
	case r.Bytes == nil:
		copy(dst, patternAt(offset, len(dst)))
	default:
		copy(dst, r.Bytes[offset:])
	}
	return true
}

// Store implements [transport.Memory].
func (m *Memory) Store(src []byte, key ib.Key, addr uint64, need ib.Access, _ bool) bool {
	r, offset := m.find(key, addr, uint64(len(src)), need)
	switch {
	case r == nil:
		return false
	case r.Bytes != nil:
		copy(r.Bytes[offset:], src)
	case !bytes.Equal(src, patternAt(offset, len(src))):
		r.WrongStores++
	}
	r.Stored += uint64(len(src))
	return true
}

// CompareSwap implements [transport.Memory].
func (m *Memory) CompareSwap(key ib.Key, addr, compare, swap uint64) (uint64, bool) {
	return m.update(key, addr, func(old uint64) uint64 {
		if old == compare {
			return swap
		}
		return old
	})
}

// FetchAdd implements [transport.Memory].
func (m *Memory) FetchAdd(key ib.Key, addr, add uint64) (uint64, bool) {
	return m.update(key, addr, func(old uint64) uint64 { return old + add })
}

func (m *Memory) update(key ib.Key, addr uint64, f func(uint64) uint64) (uint64, bool) {
	r, offset := m.find(key, addr, 8, ib.AccessRemoteAtomic)
	if r == nil || r.Bytes == nil {
		return 0, false
	}
	old := binary.NativeEndian.Uint64(r.Bytes[offset:])
	binary.NativeEndian.PutUint64(r.Bytes[offset:], f(old))
	return old, true
}

// Bind implements [transport.Memory]. Any key that is not in use will do for the window.
func (m *Memory) Bind(req *transport.SendRequest) bool {
	w := req.Window
	r, offset := m.find(w.Region, w.Addr, w.Length, 0)
	if r == nil || r.Bytes == nil || m.regions[req.RKey] != nil {
		return false
	}
	whole := ib.SGE{Addr: w.Addr, Length: uint32(w.Length), Key: req.RKey}
	m.Add(&Region{SGE: whole, Access: w.Access, Bytes: r.Bytes[offset:][:w.Length], Window: true})
	return true
}

// Invalidate implements [transport.Memory].
func (m *Memory) Invalidate(key ib.Key) bool {
	if r := m.regions[key]; r == nil || !r.Window {
		return false
	}
	m.Revoke(key)
	return true
}

// patternPeriod is prime, so that no slip by whole packets or by a power of two goes unseen.
const patternPeriod = 65521

var pattern = func() []byte {
	b := make([]byte, patternPeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It never fails.
	return append(b, b[:transport.MaxPacket]...)
}()

func patternAt(offset uint64, n int) []byte { return pattern[offset%patternPeriod:][:n] }
