package cm

import (
	"encoding/binary"
	"net/netip"

	"github.com/rxed/rxed/internal/abi"
)

// ipHeaderSize is how much of a request's private data RDMA-CM takes for the addresses.
const ipHeaderSize = 36

// putAddresses writes into a request whom it is from and for, and after that the client's data.
func (m *message) putAddresses(space abi.CMSpace, from, to netip.AddrPort, data []byte) {
	m.service = uint64(space)<<16 | uint64(to.Port())
	m.data[1] = 6 << 4
	if to.Addr().Is4() {
		m.data[1] = 4 << 4
	}
	binary.BigEndian.PutUint16(m.data[2:], from.Port())
	// Unlike in a GID, an IPv4 address has only zeros before it.
	size := to.Addr().BitLen() / 8
	copy(m.data[20-size:], from.Addr().AsSlice())
	copy(m.data[36-size:], to.Addr().AsSlice())
	copy(m.data[ipHeaderSize:], data)
}

// port returns the port that a request is for.
func (m *message) port() (p port, ok bool) {
	return port{abi.CMSpace(m.service >> 16), uint16(m.service)}, m.service>>32 == 0
}

// addresses is the reverse of putAddresses.
func (m *message) addresses() (from, to netip.AddrPort, ok bool) {
	var size int
	switch version := m.data[1] >> 4; {
	case m.data[0] == 0 && version == 4:
		size = 4
	case m.data[0] == 0 && version == 6:
		size = 16
	default:
		return from, to, false
	}
	src, _ := netip.AddrFromSlice(m.data[20-size : 20]) // Both sizes are valid.
	dst, _ := netip.AddrFromSlice(m.data[36-size : 36])
	return netip.AddrPortFrom(src, binary.BigEndian.Uint16(m.data[2:])), netip.AddrPortFrom(dst, uint16(m.service)), true
}
