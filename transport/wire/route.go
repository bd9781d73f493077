package wire

import (
	"net/netip"

	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/transport/ib"
)

// A Path is what stays the same in the envelopes of one flow.
type Path struct {
	VLAN         uint16 // 0 for no tag.
	Priority     uint8  // Of the VLAN tag.
	Src, Dst     netip.Addr
	TrafficClass uint8
	HopLimit     uint8
	FlowLabel    uint32 // 20 bits. It also gives the UDP source port.
}

// FlowLabel returns the label that Linux gives a connection whose path has none.
func FlowLabel(local, remote ib.QPN) uint32 {
	v := uint64(local) * uint64(remote)
	v ^= v >> 20
	v ^= v >> 40
	return uint32(v) & flowLabelMask
}

const flowLabelMask = 1<<20 - 1

func sourcePort(flowLabel uint32) uint16 {
	return 0xc000 | uint16(flowLabel&0x3fff^flowLabel>>14)
}

// A Route is a [Path] made ready for sending: the envelope of its last frame, which the next one
// mostly shares. It is for one goroutine, and may be copied.
type Route struct {
	template              [ethernetSize + vlanSize + ipv6Size + udpSize]byte
	size, ipStart, ipSize uint8
	ipSum                 uint32   // Of the IPv4 header without its length.
	packetSize            int      // What the lengths in the template are for.
	reply                 [32]byte // The source and destination of a frame that comes back.
}

// NewRoute prepares a path. Its two addresses must be of one family. Its MAC addresses are zero
// until [Route.SetMACs] is called.
func NewRoute(p Path) Route {
	var r Route
	b := r.template[:12]
	if p.VLAN != 0 {
		b = be.AppendUint16(b, etherTypeVLAN)
		b = be.AppendUint16(b, uint16(p.Priority)<<13|p.VLAN)
	}
	r.ipStart = uint8(len(b) + 2)
	label, src, dst := p.FlowLabel&flowLabelMask, p.Src.AsSlice(), p.Dst.AsSlice()
	if p.Src.Is4() {
		// The ICRC covers the IP ID, so it is fixed: an unfragmentable packet needs none.
		b = be.AppendUint16(b, etherTypeIPv4)
		b = append(b, 0x45, p.TrafficClass, 0, 0, 0, 0, ipv4DontFragment>>8, 0, p.HopLimit, protocolUDP, 0, 0)
		b = append(append(b, src...), dst...)
		r.ipSize, r.ipSum = ipv4Size, sumWords(b[r.ipStart:])
	} else {
		b = be.AppendUint16(b, etherTypeIPv6)
		b = be.AppendUint32(b, 6<<28|uint32(p.TrafficClass)<<20|label)
		b = append(b, 0, 0, protocolUDP, p.HopLimit)
		b = append(append(b, src...), dst...)
		r.ipSize = ipv6Size
	}
	be.PutUint32(r.template[len(b):], uint32(sourcePort(label))<<16|Port)
	copy(r.reply[:], append(dst, src...))
	r.size = r.ipStart + r.ipSize + udpSize
	r.setLengths(0)
	return r
}

// SetMACs sets the Ethernet addresses, which may change while a path stays the same.
func (r *Route) SetMACs(src, dst [6]byte) {
	*(*[6]byte)(r.template[:]), *(*[6]byte)(r.template[6:]) = dst, src
}

func (r *Route) setLengths(packetSize int) {
	ip, udpLength := r.template[r.ipStart:], uint16(udpSize+packetSize+icrcSize)
	if r.ipSize == ipv4Size {
		be.PutUint16(ip[2:], ipv4Size+udpLength)
		be.PutUint16(ip[10:], foldChecksum(r.ipSum+ipv4Size+uint32(udpLength)))
	} else {
		be.PutUint16(ip[4:], udpLength)
	}
	be.PutUint16(ip[r.ipSize+4:], udpLength)
	r.packetSize = packetSize
}

// Size returns the size of the envelope: where in a frame the packet starts.
func (r *Route) Size() int { return int(r.size) }

// Seal completes a frame that holds a packet of n bytes at [Route.Size], and returns its size.
func (r *Route) Seal(frame []byte, n int) int { return r.SealWith(frame, n, nil) }

// SealWith is Seal for a packet whose last bytes are still in tail. It copies them in the pass that
// makes the ICRC, which is right for the copy even if tail changes meanwhile.
func (r *Route) SealWith(frame []byte, n int, tail []byte) int {
	size := r.Wrap(frame, n)
	icrc.Seal([][]byte{frame[:size]}, [][]byte{tail}, int(r.ipStart), int(r.ipSize))
	return size
}

// Wrap is Seal without the ICRC, whose room it leaves unwritten. It is for frames that never
// leave the device.
func (r *Route) Wrap(frame []byte, n int) int {
	if n != r.packetSize {
		r.setLengths(n)
	}
	copy(frame, r.template[:r.size])
	return r.Size() + n + icrcSize
}

// IsReply reports whether a frame comes from the route's destination and is for its source.
func (r *Route) IsReply(e *Envelope) bool {
	if len(e.IP) == ipv4Size {
		return r.ipSize == ipv4Size && le.Uint64(e.IP[12:20]) == le.Uint64(r.reply[:])
	}
	return len(e.IP) == int(r.ipSize) && [32]byte(e.IP[8:]) == r.reply
}
