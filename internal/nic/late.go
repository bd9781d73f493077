package nic

// minLateCopy is the size from which a payload gains from being copied along with its ICRC.
const minLateCopy = 1024

// A lateCopy is a load of payload that is put off until its frame is sealed. The engine does not
// look at a payload, and once its last load has succeeded, it sends the packet.
type lateCopy struct {
	allowed  bool // The frame that is being built will get an ICRC.
	dst, src []byte
}

func (c *lateCopy) pending() bool { return c.src != nil }

// finish makes the copy now.
func (c *lateCopy) finish() {
	copy(c.dst, c.src)
	c.dst, c.src = nil, nil
}

// seal is [wire.Route.Seal] for a packet that has a copy pending.
func (c *lateCopy) seal(r *route, frame []byte, n int) int {
	if &c.dst[len(c.dst)-1] != &frame[r.Size()+n-1] { // There is a pad.
		c.finish()
		return r.Seal(frame, n)
	}
	size := r.SealWith(frame, n, c.src)
	c.dst, c.src = nil, nil
	return size
}
