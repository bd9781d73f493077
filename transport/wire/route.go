package wire

import (
	"net/netip"

	"github.com/rxed/rxed/transport/ib"
)

// A Path is what stays the same in the envelopes of one flow.
type Path struct {
	SrcMAC       [6]byte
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

// A Route is a [Path] made ready for sending: an envelope that lacks only its lengths.
type Route struct {
	template [ethernetSize + vlanSize + ipv6Size + udpSize]byte
	ipStart  uint8
	ipSize   uint8
	ipSum    uint32 // Of the IPv4 header without its length.
}

// NewRoute prepares a path. Its two addresses must be of one family.
func NewRoute(p Path) Route {
	var r Route
	b := append(r.template[:6], p.SrcMAC[:]...)
	if p.VLAN != 0 {
		b = be.AppendUint16(b, etherTypeVLAN)
		b = be.AppendUint16(b, uint16(p.Priority)<<13|p.VLAN)
	}
	r.ipStart = uint8(len(b) + 2)
	label := p.FlowLabel & flowLabelMask
	if p.Src.Is4() {
		// The ICRC covers the IP ID, so it is fixed: an unfragmentable packet needs none.
		b = be.AppendUint16(b, etherTypeIPv4)
		b = append(b, 0x45, p.TrafficClass, 0, 0, 0, 0, ipv4DontFragment>>8, 0, p.HopLimit, protocolUDP, 0, 0)
		src, dst := p.Src.As4(), p.Dst.As4()
		b = append(append(b, src[:]...), dst[:]...)
		r.ipSize, r.ipSum = ipv4Size, sumWords(b[r.ipStart:])
	} else {
		b = be.AppendUint16(b, etherTypeIPv6)
		b = be.AppendUint32(b, 6<<28|uint32(p.TrafficClass)<<20|label)
		b = append(b, 0, 0, protocolUDP, p.HopLimit)
		src, dst := p.Src.As16(), p.Dst.As16()
		b = append(append(b, src[:]...), dst[:]...)
		r.ipSize = ipv6Size
	}
	be.PutUint32(r.template[len(b):], uint32(sourcePort(label))<<16|Port)
	return r
}

// Size returns the size of the envelope: where in a frame the packet starts.
func (r *Route) Size() int { return int(r.ipStart) + int(r.ipSize) + udpSize }

// Seal completes a frame that holds a packet of n bytes at [Route.Size], and returns its size.
func (r *Route) Seal(frame []byte, n int, dstMAC [6]byte) int {
	size := r.Wrap(frame, n, dstMAC)
	putICRC(frame[:size], int(r.ipStart), int(r.ipSize))
	return size
}

// Wrap is Seal without the ICRC, whose room it leaves unwritten. It is for frames that never
// leave the device.
func (r *Route) Wrap(frame []byte, n int, dstMAC [6]byte) int {
	copy(frame, r.template[:r.Size()])
	*(*[6]byte)(frame) = dstMAC
	ip, udpLength := frame[r.ipStart:], uint16(udpSize+n+icrcSize)
	if r.ipSize == ipv4Size {
		be.PutUint16(ip[2:], ipv4Size+udpLength)
		be.PutUint16(ip[10:], foldChecksum(r.ipSum+ipv4Size+uint32(udpLength)))
	} else {
		be.PutUint16(ip[4:], udpLength)
	}
	be.PutUint16(ip[r.ipSize+4:], udpLength)
	return r.Size() + n + icrcSize
}

// IsReply reports whether a frame comes from the route's destination and is for its source.
func (r *Route) IsReply(e *Envelope) bool {
	if len(e.IP) != int(r.ipSize) {
		return false
	}
	ours := r.template[r.ipStart:]
	if e.IsIPv6() {
		return [16]byte(e.IP[8:]) == [16]byte(ours[24:]) && [16]byte(e.IP[24:]) == [16]byte(ours[8:])
	}
	return [4]byte(e.IP[12:]) == [4]byte(ours[16:]) && [4]byte(e.IP[16:]) == [4]byte(ours[12:])
}
