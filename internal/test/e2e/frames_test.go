package e2e

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
	"github.com/rxed/rxed/transport/wire"
)

// A packetSocket sends frames through an interface, and keeps all that pass it in either direction.
type packetSocket int

func openPacketSocket(t *testing.T, h testhost.Host, name string) packetSocket {
	t.Helper()
	var fd int
	h.Do(t, func() { fd = rig.Must(unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0))(t) })
	t.Cleanup(func() { rig.Check(t, unix.Close(fd)) })
	rig.Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 32<<20))
	rig.Check(t, unix.Bind(fd, &unix.SockaddrLinklayer{
		Protocol: binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL}),
		Ifindex:  rig.Must(h.Netlink.LinkByName(name))(t).Attrs().Index,
	}))
	return packetSocket(fd)
}

func (s packetSocket) send(t *testing.T, frame []byte) {
	t.Helper()
	rig.Must(unix.Write(int(s), frame))(t)
}

// discardPort gets the empty datagram with which the UDP link has the kernel look for a neighbour.
const discardPort = 9

// drain returns the UDP frames so far. The others are the kernel's own neighbour discovery.
func (s packetSocket) drain(t *testing.T) (frames [][]byte) {
	t.Helper()
	for {
		frame := make([]byte, 2*jumbo.MTU)
		n, _, err := unix.Recvfrom(int(s), frame, unix.MSG_DONTWAIT)
		if errors.Is(err, unix.EAGAIN) {
			return frames
		}
		rig.Check(t, err)
		udp, _ := gopacket.NewPacket(frame[:n], layers.LayerTypeEthernet, gopacket.Lazy).Layer(layers.LayerTypeUDP).(*layers.UDP)
		if udp != nil && udp.DstPort != discardPort {
			frames = append(frames, frame[:n])
		}
	}
}

// A forger sends packets that the test has written, from one host of a pair to the other.
type forger struct {
	packetSocket
	mac  link.MAC
	dest netip.Addr
}

func newForger(t *testing.T, from, to testhost.Host) forger {
	t.Helper()
	mac := rig.Must(to.Netlink.LinkByName(netlab.Iface))(t).Attrs().HardwareAddr
	return forger{openPacketSocket(t, from, netlab.Iface), link.MAC(mac), to.IPv4}
}

// frame gives any bytes an envelope and a correct ICRC.
func (f forger) frame(source netip.Addr, packet []byte) []byte {
	route := wire.NewRoute(wire.Path{Src: source, Dst: f.dest, HopLimit: 64})
	route.SetMACs(link.MAC{2}, f.mac)
	frame := make([]byte, link.MaxFrame)
	return frame[:route.Seal(frame, copy(frame[route.Size():], packet))]
}

// encode returns the bytes of a packet in the default partition, with its payload.
func encode(p wire.Packet) []byte {
	p.PKey = wire.DefaultPKey
	b := make([]byte, link.MaxFrame)
	payload, size := p.Encode(b, len(p.Payload))
	copy(payload, p.Payload)
	return b[:size]
}
