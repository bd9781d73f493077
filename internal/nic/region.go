package nic

import (
	"github.com/rxed/rxed/internal/nic/memory"
)

// Keys returns the device's regions and windows. After revoking a key there, call [Device.AwaitCopies].
func (d *Device) Keys() *memory.Table { return d.keys }

// AwaitCopies returns when some shards have finished the copies that they were making.
func (d *Device) AwaitCopies(by memory.ShardSet) {
	for i, s := range d.shards {
		if by&(1<<i) != 0 {
			s.AwaitPass()
		}
	}
}
