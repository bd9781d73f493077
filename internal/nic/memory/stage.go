package memory

import (
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A client's lanes are read like a region, by a key that no region has and at addresses that no program has.
const (
	lanesKey  ib.Key = 1
	lanesAddr        = 1 << 63
)

func lanesIn(mapping []byte) *grant {
	lanes := mapping[abi.LanesOffset:abi.DeliveryMemorySize]
	return &grant{key: lanesKey, iova: lanesAddr, length: uint64(len(lanes)), direct: lanes}
}

// Staged replaces a list with one element, for the client's copy at an offset of its lanes. If the list may not
// be read, it returns that, so that the request fails.
func (v *View) Staged(list []ib.SGE, offset uint64) []ib.SGE {
	var d *deliveries
	length := uint64(0)
	for _, e := range list {
		g := v.resolve(e.Key, e.Addr, int(e.Length), 0)
		if g == nil || g.process == nil {
			return list
		}
		d, length = g.process.deliveries.Load(), length+uint64(e.Length)
	}
	if d == nil || length > abi.LaneSize {
		return list
	}
	v.lanes = d.lanes
	return append(list[:0], ib.SGE{Addr: lanesAddr + offset, Length: uint32(length), Key: lanesKey})
}
