package sim

import (
	"bytes"
	"math/rand/v2"
	"sync"

	"github.com/rxed/rxed/internal/nic/memory"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

const (
	// MaxPattern is the largest size of a source or a sink.
	MaxPattern = 64 << 20
	// patternPeriod is prime, so that no slip by whole packets or by a power of two goes unseen.
	patternPeriod = 65521

	allAccess = ib.AccessLocalWrite | ib.AccessRemote | ib.AccessBindWindow
)

var pattern = sync.OnceValue(func() []byte {
	period := make([]byte, patternPeriod)
	_, _ = rand.NewChaCha8([32]byte{}).Read(period) // It never fails.
	return bytes.Repeat(period, MaxPattern/patternPeriod+1)
})

// A Region is a memory region, with a record of what the device has written to it.
type Region struct {
	ib.SGE // The whole of it.
	Bytes  []byte

	Stored      uint64 // Bytes written.
	WrongStores int    // Writes to a sink that did not leave the pattern.

	sink   bool
	device *memory.Region
}

// Memory is a host's protection domain.
type Memory struct {
	table   *memory.Table
	domain  *memory.Domain
	regions map[ib.Key]*Region
	made    uint64
}

func newMemory(t *memory.Table) Memory {
	return Memory{table: t, domain: new(memory.Domain), regions: map[ib.Key]*Region{}}
}

func (m *Memory) register(b []byte, access ib.Access) *Region {
	m.made++
	addr := m.made << 32
	device, key, err := m.table.Register(memory.Spec{
		Backing: memory.Backing{Mapping: b}, Domain: m.domain, Length: uint64(len(b)), IOVA: addr, Access: access,
	})
	must(err)
	r := &Region{SGE: ib.SGE{Addr: addr, Length: uint32(len(b)), Key: key}, Bytes: b, device: device}
	m.regions[key] = r
	return r
}

// Register makes a region of b, with all rights.
func (m *Memory) Register(b []byte) *Region { return m.register(b, allAccess) }

// NewSource makes a region that can only be read. It holds a pattern that depends on the offset.
func (m *Memory) NewSource(size int) *Region {
	return m.register(pattern()[:size], ib.AccessRemoteRead)
}

// NewSink makes a region that expects a source's pattern to be written to it, any number of times.
func (m *Memory) NewSink(size int) *Region {
	r := m.Register(make([]byte, size))
	r.sink = true
	return r
}

// NewBind makes a type 2 window, and returns a request that binds it to a new region.
func (m *Memory) NewBind() transport.SendRequest {
	_, key, err := m.table.NewWindow(m.domain, true)
	must(err)
	r := m.Register(make([]byte, 1))
	return transport.SendRequest{Op: ib.OpBindWindow, RKey: key, Window: transport.Window{Region: r.Key, Addr: r.Addr, Length: 1}}
}

// Revoke deregisters a region.
func (m *Memory) Revoke(r *Region) {
	must(m.table.Deregister(r.device))
	delete(m.regions, r.Key)
}

// record notes that n bytes have been written.
func (m *Memory) record(key ib.Key, addr uint64, n int) {
	r := m.regions[key]
	r.Stored += uint64(n)
	offset := addr - r.Addr
	if r.sink && !bytes.Equal(r.Bytes[offset:][:n], pattern()[offset:][:n]) {
		r.WrongStores++
	}
}

// A meter is a QP's view of memory that records each write in its region.
type meter struct {
	*memory.View
	memory *Memory
}

func (v *meter) Store(src []byte, key ib.Key, addr uint64, need ib.Access, more bool) bool {
	stored := v.View.Store(src, key, addr, need, more)
	if stored {
		v.memory.record(key, addr, len(src))
	}
	return stored
}

func (v *meter) Place(run []wire.Packet, key ib.Key, addr uint64, need ib.Access) int {
	n := v.View.Place(run, key, addr, need)
	for i := range run[:n] {
		p := &run[i]
		if p.Opcode.Is(wire.Write) && p.Opcode.Is(wire.First) {
			key, addr = p.RKey, p.Addr
		}
		v.memory.record(key, addr, len(p.Payload))
		addr += uint64(len(p.Payload))
	}
	return n
}
