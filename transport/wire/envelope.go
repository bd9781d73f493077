package wire

import (
	"errors"
	"net/netip"
)

// Port is the UDP destination port of RoCEv2.
const Port = 4791

const (
	ethernetSize = 14
	vlanSize     = 4
	ipv4Size     = 20
	ipv6Size     = 40
	udpSize      = 8
	icrcSize     = 4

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

	ipStart, end int // In the frame, which may have bytes after the ICRC.
}

// Open finds the parts of a frame and checks its ICRC. It may write to the frame while it does,
// and leaves it as it was.
func (e *Envelope) Open(frame []byte) error {
	if !e.Split(frame) {
		return ErrMalformed
	}
	if !checkICRC(frame[:e.end], e.ipStart, len(e.IP)) {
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
	etherType, ip := be.Uint16(frame[12:]), frame[ethernetSize:]
	if etherType == etherTypeVLAN {
		etherType, ip = be.Uint16(ip[2:]), ip[vlanSize:]
	}
	var header, total int
	switch {
	case etherType == etherTypeIPv4 && ip[0] == 0x45 && ip[9] == protocolUDP && be.Uint16(ip[6:])&ipv4FragmentMask == 0:
		header, total = ipv4Size, int(be.Uint16(ip[2:]))
	case etherType == etherTypeIPv6 && ip[0]>>4 == 6 && ip[6] == protocolUDP:
		header, total = ipv6Size, ipv6Size+int(be.Uint16(ip[4:]))
	default:
		return false
	}
	if total > len(ip) || total < header+udpSize+bthSize+icrcSize {
		return false
	}
	udp := ip[header:total]
	if be.Uint16(udp[2:]) != Port || int(be.Uint16(udp[4:])) != len(udp) {
		return false
	}
	e.IP, e.Packet = ip[:header], udp[udpSize:len(udp)-icrcSize]
	e.ipStart = len(frame) - len(ip)
	e.end = e.ipStart + total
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

// Congested reports whether a switch has marked the frame with ECN's "congestion experienced".
func (e *Envelope) Congested() bool {
	if e.IsIPv6() {
		return e.IP[1]>>4&ecnMask == ecnMask
	}
	return e.IP[1]&ecnMask == ecnMask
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
