package bench

import "github.com/rxed/rxed/verbs"

const (
	cacheLine = 64
	// With --verify, each area is about this large, and has at most maxSlots slots for a lane.
	verifyBytes = 16 << 20
	maxSlots    = 4096
)

// memory is one region with two areas, laid out alike at both ends. Data leaves from the source
// area, which is also the target of atomics, and arrives in the sink area.
//
// With --verify each lane has its own slots in both, and uses them in turn. Without it, all
// messages share one slot.
type memory struct {
	mr         *verbs.MR
	bytes      []byte
	peerMemory verbs.Remote
	slots      int
	stride     int
	sink       int // The offset of the sink area.
	header     int // What precedes a received message.
}

func (s *stage) layOut() {
	if s.Connection == UD {
		s.header = verbs.GRHSize
	}
	s.stride = (s.header + s.size + cacheLine - 1) &^ (cacheLine - 1)
	s.slots, s.sink = 1, s.stride
	if s.Verify && !s.pingPong() {
		s.slots = max(1, min(maxSlots, verifyBytes/s.QPs/s.stride))
		s.sink = s.QPs * s.slots * s.stride
	}
}

func (s *stage) allocate() (err error) {
	const access = verbs.AccessLocalWrite | verbs.AccessRemote
	if s.Registered {
		s.mr, err = s.pd.RegisterMR(make([]byte, 2*s.sink), access)
	} else {
		s.mr, err = s.pd.AllocMR(2*s.sink, access)
	}
	if s.own(s.mr, err) == nil {
		s.bytes = s.mr.Bytes()
	}
	return err
}

// slot returns where, within either area, message n of a lane has its place.
func (s *stage) slot(lane int, n uint64) int {
	if !s.Verify {
		return 0
	}
	return (lane*s.slots + int(n%uint64(s.slots))) * s.stride
}

func (s *stage) sourceAt(slot int) []byte { return s.bytes[slot:][:s.size] }
func (s *stage) sinkAt(slot int) []byte   { return s.bytes[s.sink+slot+s.header:][:s.size] }
