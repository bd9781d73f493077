package wire_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/rxed/rxed/transport/wire"
)

var (
	srcMAC, dstMAC = [6]byte{2, 0, 0, 0, 0, 1}, [6]byte{2, 0, 0, 0, 0, 2}

	ipv4Path = path("192.0.2.1", "198.51.100.254", 0)
	ipv6Path = path("2001:db8::1", "2001:db8:ffff::2", 0)
	paths    = map[string]wire.Path{
		"IPv4": ipv4Path, "IPv4 VLAN": path("255.255.255.254", "255.255.254.255", 100),
		"IPv6": ipv6Path, "IPv6 VLAN": path("fe80::1", "fe80::2", 4094),
	}
)

func path(src, dst string, vlan uint16) wire.Path {
	return wire.Path{
		VLAN: vlan, Priority: 3, Src: netip.MustParseAddr(src), Dst: netip.MustParseAddr(dst),
		TrafficClass: 0x6a, HopLimit: 63, FlowLabel: 0xabcde,
	}
}

// seal returns a frame with a SEND of n bytes.
func seal(path wire.Path, n int) []byte {
	route := wire.NewRoute(path)
	route.SetMACs(srcMAC, dstMAC)
	route.Wrap(make([]byte, 256), 16) // Its lengths must not stay behind.
	payload := make([]byte, n)
	for i := range payload {
		payload[i] = byte(i*7 + n)
	}
	packet := encode(&wire.Packet{Opcode: wire.SendOnly, PKey: wire.DefaultPKey, DestQP: 0x123456, PSN: 0xfedcba, Payload: payload})
	frame := bytes.Repeat([]byte{0xee}, route.Size()+len(packet)+64)
	copy(frame[route.Size():], packet)
	return frame[:route.Seal(frame, len(packet))]
}

// plainICRC follows IBA annex A17.3.3 a bit at a time, and shares nothing with the package.
// b runs from the IP header to the pad.
func plainICRC(b []byte) uint32 {
	b = bytes.Clone(b)
	udp, variant := 20, []int{1, 8, 10, 11}
	if b[0]>>4 == 6 {
		b[0] |= 0x0f
		udp, variant = 40, []int{1, 2, 3, 7}
	}
	for _, i := range append(variant, udp+6, udp+7, udp+8+4) {
		b[i] = 0xff
	}
	crc := ^uint32(0)
	for _, octet := range append(bytes.Repeat([]byte{0xff}, 8), b...) {
		crc ^= uint32(octet)
		for range 8 {
			crc = crc>>1 ^ 0xedb88320*(crc&1)
		}
	}
	return ^crc
}

// plainEnvelope has gopacket build the headers, with their lengths and the IPv4 checksum.
func plainEnvelope(t *testing.T, path wire.Path, payload []byte) []byte {
	t.Helper()
	udp := binary.BigEndian.AppendUint32(nil, (0xc000|(0x3cde^0x2a))<<16|4791) // The port of flow label 0xabcde.
	udp = binary.BigEndian.AppendUint32(udp, uint32(8+len(payload))<<16)
	etherType := layers.EthernetTypeIPv4
	var ip gopacket.SerializableLayer = &layers.IPv4{
		Version: 4, TOS: path.TrafficClass, Flags: layers.IPv4DontFragment, TTL: path.HopLimit,
		Protocol: layers.IPProtocolUDP, SrcIP: path.Src.AsSlice(), DstIP: path.Dst.AsSlice(),
	}
	if path.Src.Is6() {
		etherType, ip = layers.EthernetTypeIPv6, &layers.IPv6{
			Version: 6, TrafficClass: path.TrafficClass, FlowLabel: path.FlowLabel, HopLimit: path.HopLimit,
			NextHeader: layers.IPProtocolUDP, SrcIP: path.Src.AsSlice(), DstIP: path.Dst.AsSlice(),
		}
	}
	b := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	must(t, gopacket.SerializeLayers(b, options, ip, gopacket.Payload(append(udp, payload...))))
	frame := slices.Concat(dstMAC[:], srcMAC[:])
	if path.VLAN != 0 {
		frame = append(frame, 0x81, 0, path.Priority<<5|byte(path.VLAN>>8), byte(path.VLAN))
	}
	return append(binary.BigEndian.AppendUint16(frame, uint16(etherType)), b.Bytes()...)
}

func TestSealAgreesWithPlainImplementation(t *testing.T) {
	sizes := []int{1023, 1024, 1025, 4095, 4096}
	for n := range 300 {
		sizes = append(sizes, n)
	}
	for name, path := range paths {
		route, ipStart := wire.NewRoute(path), 14+4*int(min(path.VLAN, 1))
		for _, n := range sizes {
			frame := seal(path, n)
			body := frame[:len(frame)-4]
			want := plainEnvelope(t, path, binary.LittleEndian.AppendUint32(bytes.Clone(body[route.Size():]), plainICRC(body[ipStart:])))
			if !bytes.Equal(frame, want) {
				t.Fatalf("%s, %d bytes:\n got %x\nwant %x", name, n, frame, want)
			}
			if _, p := open(t, frame); len(p.Payload) != n {
				t.Fatalf("%s: %d bytes came back as %d", name, n, len(p.Payload))
			}
		}
	}
}

// checkCoverage flips each bit of an untagged frame's headers, and one of every later byte. Open
// must accept exactly the changes that a switch or a router may make.
func checkCoverage(t *testing.T, frame []byte) {
	t.Helper()
	const ip = 14
	e, _ := open(t, frame)
	udp := ip + len(e.IP)
	free := map[int]byte{ip + 1: 0xff, ip + 8: 0xff, ip + 10: 0xff, ip + 11: 0xff} // TOS, TTL, checksum
	if e.IsIPv6() {
		free = map[int]byte{ip: 0x0f, ip + 1: 0xff, ip + 2: 0xff, ip + 3: 0xff, ip + 7: 0xff} // Class, label, hops
	}
	free[udp+6], free[udp+7], free[udp+8+4] = 0xff, 0xff, 0xff // UDP checksum; FECN and BECN
	for i := range 12 {
		free[i] = 0xff // MACs
	}
	for i := range udp + 8 + len(e.Packet) + 4 {
		for flip := byte(1); flip != 0 && (flip == 1 || i < udp+8+12); flip <<= 1 {
			frame[i] ^= flip
			if err := e.Open(frame); (err == nil) != (free[i]&flip != 0) {
				t.Fatalf("flipping %#02x of byte %d: Open says %v", flip, i, err)
			}
			frame[i] ^= flip
		}
	}
	want, _ := open(t, frame)
	for change, changed := range map[string][]byte{
		"a VLAN tag":     slices.Concat(frame[:12], []byte{0x81, 0, 0x60, 7}, frame[12:]),
		"trailing bytes": slices.Concat(frame, []byte{1, 2, 3, 4, 5}),
	} {
		if got, _ := open(t, changed); !bytes.Equal(got.Packet, want.Packet) {
			t.Errorf("%s changed the packet", change)
		}
	}
}

func TestICRCCoversAllButVariantFields(t *testing.T) {
	t.Run("own frames with each pad", func(t *testing.T) {
		for _, n := range []int{0, 32, 33, 34, 35} {
			checkCoverage(t, seal(ipv4Path, n))
			checkCoverage(t, seal(ipv6Path, n))
		}
	})
	t.Run("Soft-RoCE", func(t *testing.T) {
		for _, frame := range softRoCEFrames(t) {
			checkCoverage(t, frame)
		}
	})
	t.Run("hardware", func(t *testing.T) {
		for _, v := range hardwareVectors(t) {
			t.Run(v.name, func(t *testing.T) { checkCoverage(t, v.frame) })
		}
	})
}

func TestOpenTellsDamageFromMalformation(t *testing.T) {
	var e wire.Envelope
	for name, path := range paths {
		frame := seal(path, 33)
		for n := range frame {
			if err := e.Open(frame[:n:n]); !errors.Is(err, wire.ErrMalformed) {
				t.Errorf("%s cut to %d bytes: %v", name, n, err)
			}
		}
		frame[len(frame)-5]++ // The last byte of the pad.
		if err := e.Open(frame); !errors.Is(err, wire.ErrICRC) {
			t.Errorf("%s with a changed pad: %v", name, err)
		}
	}
	for name, c := range map[string]struct {
		at    int
		value byte
	}{"IP options": {14, 0x46}, "fragment": {20, 0x20}, "TCP": {23, 6}, "other port": {37, 0}, "UDP length": {39, 0}} {
		frame := seal(ipv4Path, 33)
		frame[c.at] = c.value
		if err := e.Open(frame); !errors.Is(err, wire.ErrMalformed) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSourcePortFollowsFlowLabel(t *testing.T) {
	for label, want := range map[uint32]uint16{
		wire.FlowLabel(0x18b, 0x18b): 57712, // Seen on hardware.
		1:                            0xc001,
		0x04000:                      0xc001,
		0xfffff:                      0xffc0,
	} {
		path := ipv4Path
		path.FlowLabel = label
		if got := binary.BigEndian.Uint16(seal(path, 0)[34:]); got != want {
			t.Errorf("flow label %#x gives port %d, want %d", label, got, want)
		}
	}
	// The product is 0xfffffe000001, so both folds matter.
	if got, want := wire.FlowLabel(0xffffff, 0xffffff), uint32(0x00001^0xfffe0^0xff); got != want {
		t.Errorf("flow label of the highest QPNs is %#x, want %#x", got, want)
	}
}

func TestCongestedOnlyWithBothECNBits(t *testing.T) {
	for name, path := range paths {
		for ecn := range uint8(4) {
			path.TrafficClass = 0xfc | ecn
			if e, _ := open(t, seal(path, 0)); e.Congested() != (ecn == 3) {
				t.Errorf("%s with ECN %02b: Congested is %v", name, ecn, e.Congested())
			}
		}
	}
}

func TestIsReplyNeedsBothAddresses(t *testing.T) {
	for name, path := range paths {
		route := wire.NewRoute(path)
		for _, c := range []struct {
			src, dst netip.Addr
			want     bool
		}{
			{path.Dst, path.Src, true},
			{path.Src, path.Dst, false},
			{path.Dst.Next(), path.Src, false},
			{path.Dst, path.Src.Next(), false},
			{netip.IPv6Loopback(), netip.IPv6Loopback(), false},
		} {
			if e, _ := open(t, seal(wire.Path{Src: c.src, Dst: c.dst}, 0)); route.IsReply(&e) != c.want {
				t.Errorf("%s: IsReply from %v to %v is %v", name, c.src, c.dst, !c.want)
			}
		}
	}
}

func TestHeaderAreaHoldsTheIPHeader(t *testing.T) {
	frame := seal(ipv4Path, 8)
	want := fmt.Sprintf("%040x%x", 0, frame[14:34])
	frame[24], frame[25] = 0, 0 // Nothing checks the checksum on arrival, but readers of the area do.
	if e, _ := open(t, frame); fmt.Sprintf("%x", e.HeaderArea()) != want {
		t.Errorf("IPv4:\n got %x\nwant %s", e.HeaderArea(), want)
	}
	frame = seal(ipv6Path, 8)
	if e, _ := open(t, frame); e.HeaderArea() != [40]byte(frame[14:]) {
		t.Errorf("IPv6:\n got %x\nwant %x", e.HeaderArea(), frame[14:54])
	}
}

func FuzzOpenAndDecode(f *testing.F) {
	for _, frame := range softRoCEFrames(f) {
		if len(frame) < 200 {
			f.Add(frame)
		}
	}
	for _, path := range paths {
		f.Add(seal(path, 5))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		var e wire.Envelope
		frame := bytes.Clone(input)
		err := e.Open(frame)
		if !bytes.Equal(frame, input) {
			t.Fatal("Open changed the frame")
		}
		if errors.Is(err, wire.ErrMalformed) {
			return
		}
		// The fuzzer rarely hits the ICRC, so the packet is read even if that is wrong.
		covered := e.IP[:len(e.IP)+8+len(e.Packet)+4]
		body, icrc := covered[:len(covered)-4], binary.LittleEndian.Uint32(covered[len(covered)-4:])
		if (err == nil) != (icrc == plainICRC(body)) {
			t.Fatalf("Open says %v of ICRC %#x, where %#x is right", err, icrc, plainICRC(body))
		}
		var p, again wire.Packet
		if p.Decode(e.Packet) && (!again.Decode(encode(&p)) || fmt.Sprint(p) != fmt.Sprint(again)) {
			t.Fatalf("%+v came back as %+v", p, again)
		}
	})
}
