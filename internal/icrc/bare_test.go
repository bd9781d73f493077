package icrc

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestTermsAddUpToTheICRCOfTheFrame(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		const seed = 1
		random, contents := rand.New(rand.NewPCG(seed, 0)), randomBytes(2*longest)
		for size := MinBare; size <= MaxBare; size += 4 {
			for _, l := range layouts {
				start := l.ipStart + l.ipSize + udpSize
				frame := l.sealed(contents[random.IntN(1000):][:start+size-Size])
				want, headers, w := frame[start:], bytes.Clone(frame[l.ipStart:start]), For(size)
				id := uint16(0)
				if l.ipSize == ipv4Size {
					id = be.Uint16(headers[identOffset:])
					clear(headers[identOffset:][:2])
				}

				packet := randomBytes(Headroom + size)[Headroom:]
				payload := unseal(packet, want, max(0, size-MinBare-4*random.IntN(9))*random.IntN(2))
				SealBare([][]byte{packet}, [][]byte{payload})
				Add(packet, w.Headers(headers)^w.ID(id-1)^w.Step(id))

				var residue [1]Term
				Residues([][]byte{packet}, residue[:])
				gotID, flags := w.Solve(residue[0] ^ w.Headers(headers))
				if !bytes.Equal(packet, want) || gotID != id || flags != 0 {
					t.Fatalf("seed %d, size %d, %+v: ICRC %x, ID %d and flags %#x; want %x, %d and 0",
						seed, size, l, packet[size-Size:], gotID, flags, want[size-Size:], id)
				}
				if w.Step(0) != w.ID(0xffff) {
					t.Fatalf("size %d: the ID does not wrap", size)
				}
			}
		}
	})
}
