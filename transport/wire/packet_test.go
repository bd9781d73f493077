package wire_test

import (
	"encoding/hex"
	"fmt"
	"strings"
	"testing"

	"github.com/rxed/rxed/transport/wire"
)

// sample has a distinct value in every field.
var sample = wire.Packet{
	Solicited: true, AckReq: true, PKey: 0x8123, DestQP: 0x010203, PSN: 0x040506, SRQ: 0x111213,
	QKey: 0x21222324, SrcQP: 0x252627, Addr: 0x3132333435363738, RKey: 0x41424344, Length: 0x45464748,
	Operand: 0x5152535455565758, Compare: 0x6162636465666768, Syndrome: 0x71, MSN: 0x727374,
	Original: 0x8182838485868788, Imm: 0x91929394, Payload: []byte{0xaa},
}

// The extension headers of sample.
const (
	xrceth       = "00111213"
	deth         = "21222324" + "00252627"
	reth         = "3132333435363738" + "41424344" + "45464748"
	atomicETH    = "3132333435363738" + "41424344" + "5152535455565758" + "6162636465666768"
	aeth         = "71727374"
	atomicAckETH = "8182838485868788"
	immDt        = "91929394"
	ieth         = "41424344"
)

const (
	send     = wire.Send | wire.Payload
	write    = wire.Write | wire.Payload
	readData = wire.Response | wire.Payload
	only     = wire.First | wire.Last
)

// specified is IBA's table of opcodes, without RD and FLUSH.
var specified = []struct {
	name    string
	opcodes []wire.Opcode
	headers string
	traits  wire.Traits
}{
	{"SEND_FIRST", []wire.Opcode{0x00, 0x20, 0xa0}, "", send | wire.First},
	{"SEND_MIDDLE", []wire.Opcode{0x01, 0x21, 0xa1}, "", send},
	{"SEND_LAST", []wire.Opcode{0x02, 0x22, 0xa2}, "", send | wire.Last},
	{"SEND_LAST_IMM", []wire.Opcode{0x03, 0x23, 0xa3}, immDt, send | wire.Last | wire.Imm},
	{"SEND_ONLY", []wire.Opcode{0x04, 0x24, 0x64, 0xa4}, "", send | only},
	{"SEND_ONLY_IMM", []wire.Opcode{0x05, 0x25, 0x65, 0xa5}, immDt, send | only | wire.Imm},
	{"WRITE_FIRST", []wire.Opcode{0x06, 0x26, 0xa6}, reth, write | wire.First},
	{"WRITE_MIDDLE", []wire.Opcode{0x07, 0x27, 0xa7}, "", write},
	{"WRITE_LAST", []wire.Opcode{0x08, 0x28, 0xa8}, "", write | wire.Last},
	{"WRITE_LAST_IMM", []wire.Opcode{0x09, 0x29, 0xa9}, immDt, write | wire.Last | wire.Imm},
	{"WRITE_ONLY", []wire.Opcode{0x0a, 0x2a, 0xaa}, reth, write | only},
	{"WRITE_ONLY_IMM", []wire.Opcode{0x0b, 0x2b, 0xab}, reth + immDt, write | only | wire.Imm},
	{"READ_REQUEST", []wire.Opcode{0x0c, 0xac}, reth, wire.Read | only},
	{"READ_RESPONSE_FIRST", []wire.Opcode{0x0d, 0xad}, aeth, readData | wire.First},
	{"READ_RESPONSE_MIDDLE", []wire.Opcode{0x0e, 0xae}, "", readData},
	{"READ_RESPONSE_LAST", []wire.Opcode{0x0f, 0xaf}, aeth, readData | wire.Last},
	{"READ_RESPONSE_ONLY", []wire.Opcode{0x10, 0xb0}, aeth, readData | only},
	{"ACKNOWLEDGE", []wire.Opcode{0x11, 0xb1}, aeth, wire.Response | only},
	{"ATOMIC_ACKNOWLEDGE", []wire.Opcode{0x12, 0xb2}, aeth + atomicAckETH, wire.Response | only},
	{"COMPARE_SWAP", []wire.Opcode{0x13, 0xb3}, atomicETH, wire.Atomic | only},
	{"FETCH_ADD", []wire.Opcode{0x14, 0xb4}, atomicETH, wire.Atomic | only},
	{"SEND_LAST_INVALIDATE", []wire.Opcode{0x16, 0xb6}, ieth, send | wire.Last | wire.Invalidate},
	{"SEND_ONLY_INVALIDATE", []wire.Opcode{0x17, 0xb7}, ieth, send | only | wire.Invalidate},
	{"ATOMIC_WRITE", []wire.Opcode{0x1d}, reth, wire.Atomic | wire.Payload | only},
}

func traitsOf(o wire.Opcode) (traits wire.Traits) {
	for t := wire.Send; t <= wire.Invalidate; t <<= 1 {
		if o.Is(t) {
			traits |= t
		}
	}
	return traits
}

func TestOpcodesHaveTheSpecifiedLayout(t *testing.T) {
	services := map[wire.Service]string{0x00: "RC", 0x20: "UC", 0x60: "UD", 0xa0: "XRC"}
	defined := map[wire.Opcode]bool{wire.CNP: true}
	for _, row := range specified {
		for _, o := range row.opcodes {
			defined[o] = true
			service, headers := services[o.Service()], row.headers
			if service == "UD" {
				headers = deth + headers
			} else if service == "XRC" && row.traits&wire.Response == 0 {
				headers = xrceth + headers
			}
			if name := service + "_" + row.name; o.String() != name || traitsOf(o) != row.traits {
				t.Errorf("%#02x is %v with traits %#b, want %s with %#b", uint8(o), o, traitsOf(o), name, row.traits)
			}
			p := sample
			p.Opcode = o
			b := encode(&p)
			if want := fmt.Sprintf("%02xf08123"+"00010203"+"80040506"+"%saa000000", uint8(o), headers); hex.EncodeToString(b) != want {
				t.Errorf("%v:\n got %x\nwant %s", o, b, want)
			}
			p = (wire.Packet{})
			if !p.Decode(b) || string(encode(&p)) != string(b) {
				t.Errorf("%v: %x is decoded as %+v", o, b, p)
			}
		}
	}
	for i := range 256 {
		if o := wire.Opcode(i); !defined[o] && (traitsOf(o) != 0 || o.HeaderSize() != 12) {
			t.Errorf("%v is not specified, but has a layout", o)
		}
	}
}

func TestCNPHasBECNAndNoMigReq(t *testing.T) {
	got := encode(&wire.Packet{Opcode: wire.CNP, PKey: wire.DefaultPKey, DestQP: 0x42, Payload: make([]byte, 16)})
	if want := "8100ffff" + "40000042" + "00000000" + strings.Repeat("00", 16); hex.EncodeToString(got) != want {
		t.Errorf("\n got %x\nwant %s", got, want)
	}
}

func TestDecodeRefusesMalformedPackets(t *testing.T) {
	for name, text := range map[string]string{
		"short BTH":           "0400ffff00000001",
		"version 1":           "0401ffff0000000100000000",
		"pad without payload": "0410ffff0000000100000000",
		"broken word":         "0400ffff0000000100000000aa",
		"short RETH":          "0a00ffff0000000100000000" + reth[8:],
		"no XRCETH":           "a400ffff0000000100000000",
	} {
		b, err := hex.DecodeString(text)
		must(t, err)
		if new(wire.Packet).Decode(b) {
			t.Errorf("%s is accepted", name)
		}
	}
}

func TestSyndromeKinds(t *testing.T) {
	for i := range 256 {
		s := wire.Syndrome(i)
		if code, rnr := s.RNRTimer(); s.IsACK() != (i>>5 == 0) || rnr != (i>>5 == 1) || rnr && int(code) != i-0x20 {
			t.Errorf("%#02x: ACK %v, RNR %v with code %d", i, s.IsACK(), rnr, code)
		}
	}
}
