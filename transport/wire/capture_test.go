package wire_test

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"

	"github.com/rxed/rxed/transport/wire"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// softRoCEFrames returns what Linux 6.12 sent to itself: RC, UC, UD and the CM.
func softRoCEFrames(t testing.TB) (frames [][]byte) {
	t.Helper()
	capture, err := os.ReadFile("testdata/softroce.pcap")
	must(t, err)
	r, err := pcapgo.NewReader(bytes.NewReader(capture))
	must(t, err)
	for {
		frame, _, err := r.ReadPacketData()
		if errors.Is(err, io.EOF) {
			return frames
		}
		must(t, err)
		frames = append(frames, frame)
	}
}

// A vector is a frame from another implementation, with what its file says about it under keys
// such as "bth.psn".
type vector struct {
	name   string
	frame  []byte
	fields map[string]string
}

// hardwareVectors reads the file that $RXED_TEST_VECTORS names: blocks of lines like
// "bth: opcode=0x04 psn=7", each with a "vector:" line for its name and a "frame:" line in hex.
// The frames are from other people's captures, so the project cannot hold them.
func hardwareVectors(t *testing.T) (vectors []vector) {
	t.Helper()
	path := os.Getenv("RXED_TEST_VECTORS")
	if path == "" {
		t.Skip("RXED_TEST_VECTORS names no file of hardware frames")
	}
	text, err := os.ReadFile(path)
	must(t, err)
	for block := range strings.SplitSeq(string(text), "\n\n") {
		v := vector{fields: map[string]string{}}
		for line := range strings.SplitSeq(block, "\n") {
			switch header, rest, _ := strings.Cut(line, ": "); header {
			case "vector":
				v.name = rest
			case "frame":
				v.frame, err = hex.DecodeString(rest)
				must(t, err)
			default:
				for field := range strings.FieldsSeq(rest) {
					name, value, _ := strings.Cut(field, "=")
					v.fields[header+"."+name] = value
				}
			}
		}
		if v.name != "" {
			vectors = append(vectors, v)
		}
	}
	if len(vectors) == 0 {
		t.Fatalf("%s holds no vector", path)
	}
	return vectors
}

func open(t *testing.T, frame []byte) (e wire.Envelope, p wire.Packet) {
	t.Helper()
	before := bytes.Clone(frame)
	must(t, e.Open(frame))
	if !bytes.Equal(frame, before) {
		t.Fatal("Open changed the frame")
	}
	if !p.Decode(e.Packet) {
		t.Fatalf("cannot decode %x", e.Packet)
	}
	return e, p
}

// encode writes over stale bytes, as the device does.
func encode(p *wire.Packet) []byte {
	b := bytes.Repeat([]byte{0xee}, p.Opcode.HeaderSize()+len(p.Payload)+3)
	payload, size := p.Encode(b, len(p.Payload))
	copy(payload, p.Payload)
	return b[:size]
}

func bit(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func checkNumber(t *testing.T, name string, got uint64, stated string) {
	t.Helper()
	want, err := strconv.ParseUint(stated, 0, 64)
	must(t, err)
	if got != want {
		t.Errorf("%s is %#x, want %#x", name, got, want)
	}
}

func pad(e *wire.Envelope, p *wire.Packet) uint64 {
	return uint64(len(e.Packet) - p.Opcode.HeaderSize() - len(p.Payload))
}

// softroce.csv is what tshark makes of the capture: "tshark -T fields -e infiniband.COLUMN ...".
func TestSoftRoCEFramesDecodeAsInWireshark(t *testing.T) {
	table, err := os.ReadFile("testdata/softroce.csv")
	must(t, err)
	rows, err := csv.NewReader(bytes.NewReader(table)).ReadAll()
	must(t, err)
	columns, rows, frames := rows[0], rows[1:], softRoCEFrames(t)
	if len(frames) != len(rows) {
		t.Fatalf("%d frames, but %d rows", len(frames), len(rows))
	}
	for i, frame := range frames {
		t.Run(strconv.Itoa(i+1), func(t *testing.T) {
			e, p := open(t, frame)
			got := map[string]uint64{
				"bth.opcode": uint64(p.Opcode), "bth.se": bit(p.Solicited), "bth.a": bit(p.AckReq), "bth.padcnt": pad(&e, &p),
				"bth.p_key": uint64(p.PKey), "bth.destqp": uint64(p.DestQP), "bth.psn": uint64(p.PSN),
				"reth.va": p.Addr, "reth.r_key": uint64(p.RKey), "reth.dmalen": uint64(p.Length),
				"aeth.syndrome": uint64(p.Syndrome), "aeth.msn": uint64(p.MSN),
				"atomiceth.swapdt": p.Operand, "atomiceth.cmpdt": p.Compare, "atomicacketh.origremdt": p.Original,
				"deth.q_key": uint64(p.QKey), "deth.srcqp": uint64(p.SrcQP),
			}
			for j, stated := range rows[i] {
				if stated != "" {
					checkNumber(t, columns[j], got[columns[j]], stated)
				}
			}
			want := bytes.Clone(e.Packet)
			want[1] |= 0x40 // We set MigReq like hardware, and Soft-RoCE does not.
			if again := encode(&p); !bytes.Equal(again, want) {
				t.Errorf("encoded again:\n got %x\nwant %x", again, want)
			}
		})
	}
}

func TestHardwareFramesDecodeAsStated(t *testing.T) {
	for _, v := range hardwareVectors(t) {
		t.Run(v.name, func(t *testing.T) {
			e, p := open(t, v.frame)
			for name, got := range map[string]uint64{
				"bth.opcode": uint64(p.Opcode), "bth.se": bit(p.Solicited), "bth.a": bit(p.AckReq), "bth.pad": pad(&e, &p),
				"bth.pkey": uint64(p.PKey), "bth.qpn": uint64(p.DestQP), "bth.psn": uint64(p.PSN),
				"reth.va": p.Addr, "reth.rkey": uint64(p.RKey), "reth.len": uint64(p.Length),
				"aeth.syndrome": uint64(p.Syndrome), "aeth.msn": uint64(p.MSN),
				"deth.qkey": uint64(p.QKey), "deth.srcqp": uint64(p.SrcQP), "payload.len": uint64(len(p.Payload)),
			} {
				checkNumber(t, name, got, cmp.Or(v.fields[name], "0")) // A header that is absent stays zero.
			}
			checkNumber(t, "immdt.bytes", uint64(p.Imm), "0x0"+v.fields["immdt.bytes"])
			if src, dst := e.Addresses(); src.String() != v.fields["ip.src"] || dst.String() != v.fields["ip.dst"] {
				t.Errorf("from %v to %v, want from %s to %s", src, dst, v.fields["ip.src"], v.fields["ip.dst"])
			}
			e.Packet[4] &= 0xc0 // One NIC sets a reserved bit, which we ignore and send as 0.
			if again := encode(&p); !bytes.Equal(again, e.Packet) {
				t.Errorf("encoded again:\n got %x\nwant %x", again, e.Packet)
			}
		})
	}
}
