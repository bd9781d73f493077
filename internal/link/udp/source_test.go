package udp

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/rxed/rxed/internal/icrc"
)

var testAddress = netip.MustParseAddr("192.0.2.1")

// hear gives a source right packets with some IDs, and returns those that it refused.
func hear(s *source, ids ...uint16) (refused []uint16) {
	w := icrc.For(64)
	s.begin(64)
	for _, id := range ids {
		if !s.admit(w.ID(id)) {
			refused = append(refused, id)
		} else if s.last != (ident{id, dontFragment}) {
			panic(fmt.Sprint("ID ", id, " was taken for ", s.last))
		}
	}
	return refused
}

func TestASolvedIDMustSuitItsSource(t *testing.T) {
	for name, c := range map[string]struct{ ids, refused []uint16 }{
		"trains with loss":           {ids: []uint16{0, 1, 2, 0, 5, 61, 0, 0, 127, 3}},
		"a counter that jumps":       {ids: []uint16{0x718c, 0x718d, 0x9000, 0xffff, 0, 1, 0x4000}},
		"a stray ID among trains":    {ids: []uint16{0, 1, 0, 1, 0x4000, 2, 0x5000, 0}, refused: []uint16{0x4000, 0x5000}},
		"another device takes over":  {ids: []uint16{0, 0, 0x4000, 0x4100, 0x9000}, refused: []uint16{0x4000}},
		"a counter that began twice": {ids: []uint16{0, 0, 126, 127, 128, 129, 0x200}},
	} {
		if got := hear(new(sourceTable).find(testAddress), c.ids...); !slices.Equal(got, c.refused) {
			t.Errorf("%s: refused %v, want %v", name, got, c.refused)
		}
	}
}

// missedFlips returns the bits of a packet of a size that a source admits though they are flipped.
func missedFlips(s source, size int, id uint16) (missed []string) {
	w, packet := icrc.For(size), make([]byte, icrc.Headroom+size)[icrc.Headroom:]
	icrc.SealBare([][]byte{packet}, [][]byte{nil})
	if s.address.Is4() {
		icrc.Add(packet, w.ID(id))
	}
	s.begin(size)
	for bit := range 8 * size {
		var residue [1]icrc.Term
		packet[bit/8] ^= 1 << (bit % 8)
		icrc.Residues([][]byte{packet}, residue[:])
		packet[bit/8] ^= 1 << (bit % 8)
		const congestionBits = 4 // No link checks this byte of the BTH.
		// A bit that is stuck flips in one packet after another.
		if trial := new(s); bit/8 != congestionBits && slices.ContainsFunc([]icrc.Term{residue[0], residue[0]}, trial.admit) {
			missed = append(missed, fmt.Sprintf("byte %d bit %d", bit/8, bit%8))
		}
	}
	return missed
}

func TestEveryFlippedBitIsCaught(t *testing.T) {
	var table sourceTable
	rxed, counter, ipv6 := *table.find(testAddress), *table.find(testAddress), *table.find(netip.MustParseAddr("2001:db8::1"))
	hear(&rxed, 0, 0, 1)
	hear(&counter, 0x718c)
	for _, size := range []int{icrc.MinBare, 1040, icrc.MaxBare} {
		for name, missed := range map[string][]string{
			"trains": missedFlips(rxed, size, 2), "a counter": missedFlips(counter, size, 0x718d), "IPv6": missedFlips(ipv6, size, 0),
		} {
			if len(missed) > 0 {
				t.Errorf("%s, %d bytes: missed %v", name, size, missed)
			}
		}
	}
	counter.habit = fragmentable
	if missed, named := missedFlips(counter, icrc.MaxBare, 0x718d), []string{"byte 173 bit 3", "byte 1834 bit 6"}; !slices.Equal(missed, named) {
		t.Errorf("from a source without DF it missed %v, and the manual names %v", missed, named)
	}
}
