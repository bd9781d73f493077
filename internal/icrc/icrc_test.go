package icrc

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	ethernetSize = 14
	vlanSize     = 4
	bthSize      = 12

	longest = 4300 // After the BTH. It is more than any packet has, and than the assembly takes.
)

type layout struct{ ipStart, ipSize int }

var layouts = []layout{
	{ethernetSize, ipv4Size}, {ethernetSize + vlanSize, ipv4Size},
	{ethernetSize, ipv6Size}, {ethernetSize + vlanSize, ipv6Size},
}

// headers returns where the BTH ends.
func (l layout) headers() int { return l.ipStart + l.ipSize + udpSize + bthSize }

// sealed returns a frame with the contents and the portable code's ICRC.
func (l layout) sealed(contents []byte) []byte {
	frame := bytes.Clone(contents)
	return le.AppendUint32(frame, portableICRC(frame[l.ipStart:], l.ipSize))
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(b)
	return b
}

// unseal fills frame with want, but spoils its ICRC and its payload of n bytes. It returns the payload.
func unseal(frame, want []byte, n int) []byte {
	start := len(want) - Size - n
	copy(frame, want[:start])
	clear(frame[start:])
	if n == 0 {
		return nil
	}
	return want[start : start+n]
}

func TestTrainsOfMixedSizes(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		const seed = 1
		random, contents := rand.New(rand.NewPCG(seed, 0)), randomBytes(2*longest)
		for round := range 500 {
			l := layouts[round%len(layouts)]
			var want, frames, payloads [][]byte
			for range round % 33 {
				n := random.IntN(longest >> random.IntN(7))
				payload := max(0, n-random.IntN(100)) * random.IntN(2)
				if round%5 > 0 || random.IntN(8) > 0 { // Most trains are all in whole words, and fit the assembly.
					n = min(n&^3, 4096)
					payload = max(0, n-4*random.IntN(9)) * random.IntN(2)
				}
				sealed := l.sealed(contents[random.IntN(1000):][:l.headers()+n])
				frame := make([]byte, len(sealed))
				want, frames, payloads = append(want, sealed), append(frames, frame), append(payloads, unseal(frame, sealed, payload))
			}
			Seal(frames, payloads, l.ipStart, l.ipSize)
			if Check(frames, l.ipStart, l.ipSize) != len(frames) || !slices.EqualFunc(frames, want, bytes.Equal) {
				t.Fatalf("seed %d, round %d: the frames are refused, or differ from the portable code's", seed, round)
			}
			for i, frame := range slices.Backward(frames) {
				frame[len(frame)-1]++
				if got := Check(frames, l.ipStart, l.ipSize); got != i {
					t.Fatalf("seed %d, round %d: Check returns %d, but frame %d is the first that is wrong", seed, round, got, i)
				}
			}
		}
	})
}

// variantBits returns the bits of a frame's byte that the ICRC leaves out (IBA annex A17.3.3).
func (l layout) variantBits(at int) byte {
	at -= l.ipStart
	switch udp := l.ipSize; {
	case at < 0, at == udp+6, at == udp+7, at == udp+udpSize+4:
		return 0xff
	case l.ipSize == ipv4Size:
		return map[int]byte{1: 0xff, 8: 0xff, 10: 0xff, 11: 0xff}[at]
	default:
		return map[int]byte{0: 0x0f, 1: 0xff, 2: 0xff, 3: 0xff, 7: 0xff}[at]
	}
}

func TestEveryFlippedBitIsCaughtOutsideTheVariantFields(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		for _, l := range layouts {
			for _, n := range []int{0, 4, 8, 12, 13, 80, 300, 1024} {
				frame := l.sealed(randomBytes(l.headers() + n))
				for at := range frame {
					variant := l.variantBits(at)
					for bit := byte(1); bit != 0; bit <<= 1 {
						frame[at] ^= bit
						if accepted := Check([][]byte{frame}, l.ipStart, l.ipSize) == 1; accepted != (variant&bit != 0) {
							t.Fatalf("%+v, %d bytes after the BTH, bit %#x of byte %d flipped: accepted is %t", l, n, bit, at, accepted)
						}
						frame[at] ^= bit
					}
				}
			}
		}
	})
}

func TestSealAndCheckDoNotAllocate(t *testing.T) {
	forEachImplementation(t, func(t *testing.T) {
		frame, payload := make([]byte, 1082), make([]byte, 1024)
		allocations := testing.AllocsPerRun(10, func() {
			frames := [][]byte{frame, frame, frame[:1081]}
			Seal(frames, [][]byte{payload, payload[:1023], nil}, ethernetSize, ipv4Size)
			Check(frames[2:], ethernetSize, ipv4Size)
		})
		if allocations != 0 {
			t.Errorf("%v allocations", allocations)
		}
	})
}
