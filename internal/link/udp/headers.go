package udp

import (
	"encoding/binary"
	"net/netip"

	"github.com/rxed/rxed/internal/icrc"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/wire"
)

const (
	ethernetSize = 14
	ipv4Size     = 20
	ipv6Size     = 40
	udpSize      = 8

	etherTypeIPv4, etherTypeIPv6 = 0x0800, 0x86dd

	protocolUDP  = 17
	dontFragment = 0x4000
)

var be = binary.BigEndian

func ipSize(a netip.Addr) int {
	if a.Is4() {
		return ipv4Size
	}
	return ipv6Size
}

// An envelope is what the kernel puts around a packet, or has taken off it.
type envelope struct {
	src, dst               netip.Addr
	port                   uint16 // Of the source.
	trafficClass, hopLimit uint8
}

// overhead returns how much longer than its packet an Ethernet frame is.
func (e *envelope) overhead() int { return ethernetSize + ipSize(e.src) + udpSize }

// An ident is the ID and the flags of an IPv4 header.
type ident struct{ id, flags uint16 }

// headers is room for an IP and a UDP header.
type headers [ipv6Size + udpSize]byte

// write returns the headers of a packet of a size, with checksums and flow label of 0.
func (h *headers) write(e *envelope, size int, i ident) []byte {
	n := ipSize(e.src)
	if n == ipv4Size {
		be.PutUint32(h[0:], 0x45<<24|uint32(e.trafficClass)<<16|uint32(ipv4Size+udpSize+size))
		be.PutUint32(h[4:], uint32(i.id)<<16|uint32(i.flags))
		be.PutUint32(h[8:], uint32(e.hopLimit)<<24|protocolUDP<<16)
		*(*[4]byte)(h[12:]), *(*[4]byte)(h[16:]) = e.src.As4(), e.dst.As4()
	} else {
		be.PutUint32(h[0:], 6<<28|uint32(e.trafficClass)<<20)
		be.PutUint32(h[4:], uint32(udpSize+size)<<16|protocolUDP<<8|uint32(e.hopLimit))
		*(*[16]byte)(h[8:]), *(*[16]byte)(h[24:]) = e.src.As16(), e.dst.As16()
	}
	be.PutUint64(h[n:], uint64(e.port)<<48|wire.Port<<32|uint64(udpSize+size)<<16)
	return h[:n+udpSize]
}

// A termCache keeps the latest ICRC terms of headers. Traffic mostly alternates among a few sizes.
type termCache struct {
	entries [8]cachedTerm
	scratch headers
}

type cachedTerm struct {
	src, dst netip.Addr
	port     uint16
	size     int
	term     icrc.Term
}

// term returns what the headers of a packet of a size add to its ICRC, if they have the ID 0 and DF.
func (c *termCache) term(e *envelope, size int) icrc.Term {
	t := &c.entries[uint(size/4+size/32)%uint(len(c.entries))]
	if t.size != size || t.src != e.src || t.dst != e.dst || t.port != e.port {
		*t = cachedTerm{e.src, e.dst, e.port, size, icrc.For(size).Headers(c.scratch.write(e, size, ident{flags: dontFragment}))}
	}
	return t.term
}

// A mirror makes up the frames that a capture shows.
type mirror struct {
	show    func(frame []byte)
	headers headers
	frame   [link.MaxFrame]byte
}

func (m *mirror) packet(e *envelope, i ident, srcMAC, dstMAC link.MAC, packet []byte) {
	h, n := m.headers.write(e, len(packet), i), ipSize(e.src)
	etherType := uint16(etherTypeIPv6)
	if n == ipv4Size {
		etherType = etherTypeIPv4
	}
	area := (&wire.Envelope{IP: h[:n]}).HeaderArea() // It has the header's checksum.
	frame := be.AppendUint16(append(append(m.frame[:0], dstMAC[:]...), srcMAC[:]...), etherType)
	frame = append(append(frame, area[len(area)-n:]...), h[n:]...)
	m.show(append(frame, packet[:min(len(packet), cap(frame)-len(frame))]...))
}
