package wire

import (
	"errors"
	"net/netip"

	"github.com/rxed/rxed/internal/icrc"
)

// Port is the UDP destination port of RoCEv2.
const Port = 4791

const (
	ethernetSize = 14
	vlanSize     = 4
	ipv4Size     = 20
	ipv6Size     = 40
	udpSize      = 8
	icrcSize     = icrc.Size

	etherTypeIPv4 = 0x0800
	etherTypeIPv6 = 0x86dd
	etherTypeVLAN = 0x8100
	protocolUDP   = 17

	ipv4DontFragment = 0x4000
	ipv4FragmentMask = 0x3fff
	ecnMask          = 3
)

// Why a frame is refused.
var (
	ErrMalformed = errors.New("not a well-formed RoCEv2 frame")
	ErrICRC      = errors.New("wrong ICRC")
)

// An Envelope is a view of a received frame, valid as long as the frame is.
type Envelope struct {
	IP     []byte // The IPv4 or IPv6 header.
	Packet []byte // From the BTH to the pad.

	ipStart, end int // Where those two start and end in the frame.
}

// Open finds the parts of a frame and checks its ICRC. It may write to the frame while it does,
// and leaves it as it was.
func (e *Envelope) Open(frame []byte) error {
	if !e.Split(frame) {
		return ErrMalformed
	}
	if icrc.Check([][]byte{frame[:e.end+icrcSize]}, e.ipStart, len(e.IP)) == 0 {
		return ErrICRC
	}
	return nil
}

// Split finds the parts of a frame without checking its ICRC, and reports whether it has them.
// Lengths come from the headers, since Ethernet pads short frames.
func (e *Envelope) Split(frame []byte) bool {
	if len(frame) < ethernetSize+ipv4Size+udpSize+bthSize+icrcSize {
		return false
	}
	etherType, ipStart := be.Uint16(frame[12:14]), ethernetSize
	if etherType == etherTypeVLAN {
		etherType, ipStart = be.Uint16(frame[16:18]), ethernetSize+vlanSize
	}
	var udpStart, udpLength int
	switch ip := sixteen(frame, ipStart); {
	case etherType == etherTypeIPv4 && ip[0] == 0x45 && ip[9] == protocolUDP && be.Uint16(ip[6:])&ipv4FragmentMask == 0:
		udpStart, udpLength = ipStart+ipv4Size, int(be.Uint16(ip[2:]))-ipv4Size
	case etherType == etherTypeIPv6 && ip[0]>>4 == 6 && ip[6] == protocolUDP:
		udpStart, udpLength = ipStart+ipv6Size, int(be.Uint16(ip[4:]))
	default:
		return false
	}
	if udpStart+udpLength > len(frame) || udpLength < udpSize+bthSize+icrcSize {
		return false
	}
	if udp := eight(frame, udpStart); be.Uint16(udp[2:]) != Port || int(be.Uint16(udp[4:])) != udpLength {
		return false
	}
	e.ipStart, e.end = ipStart, udpStart+udpLength-icrcSize
	e.IP, e.Packet = frame[ipStart:udpStart], frame[udpStart+udpSize:e.end]
	return true
}

// IsIPv6 reports whether the frame is IPv6 rather than IPv4.
func (e *Envelope) IsIPv6() bool { return len(e.IP) == ipv6Size }

// Addresses returns the source and the destination.
func (e *Envelope) Addresses() (src, dst netip.Addr) {
	if e.IsIPv6() {
		return netip.AddrFrom16([16]byte(e.IP[8:])), netip.AddrFrom16([16]byte(e.IP[24:]))
	}
	return netip.AddrFrom4([4]byte(e.IP[12:])), netip.AddrFrom4([4]byte(e.IP[16:]))
}

// TrafficClass returns the DSCP and ECN bits.
func (e *Envelope) TrafficClass() uint8 {
	if e.IsIPv6() {
		return uint8(be.Uint16(e.IP) >> 4)
	}
	return e.IP[1]
}

// Congested reports whether a switch has marked the frame with ECN's "congestion experienced".
func (e *Envelope) Congested() bool {
	return len(e.IP) == ipv4Size && e.IP[1]&ecnMask == ecnMask || e.IsIPv6() && e.IP[1]>>4&ecnMask == ecnMask
}

// HeaderArea returns what a UD receive starts with. An IPv4 header takes the second half and
// gets a correct checksum, and the first half is zero: readers tell the versions apart by those.
func (e *Envelope) HeaderArea() (area [ipv6Size]byte) {
	header := area[len(area)-len(e.IP):]
	copy(header, e.IP)
	if !e.IsIPv6() {
		be.PutUint16(header[10:], 0)
		be.PutUint16(header[10:], foldChecksum(sumWords(header)))
	}
	return area
}

func sumWords(b []byte) (sum uint32) {
	for ; len(b) >= 2; b = b[2:] {
		sum += uint32(be.Uint16(b))
	}
	return sum
}

func foldChecksum(sum uint32) uint16 {
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}
