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

// Staged returns the element for the client's copy of another, at an offset of its lanes. If the original may
// not be read, it returns that, so that the request fails.
func (v *View) Staged(original ib.SGE, offset uint64) ib.SGE {
	g := v.resolve(original.Key, original.Addr, int(original.Length), 0)
	if g == nil || g.process == nil {
		return original
	}
	d := g.process.deliveries.Load()
	if d == nil {
		return original
	}
	v.lanes = d.lanes
	return ib.SGE{Addr: lanesAddr + offset, Length: original.Length, Key: lanesKey}
}
