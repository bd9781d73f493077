package icrc

import (
	"fmt"
	"testing"
)

// The frames of a benchmark are WRITEs in IPv4, as far apart as in a UMEM.
const frameSpacing = 2048

func benchmarkTrains(b *testing.B, run func(b *testing.B, frames, payloads [][]byte)) {
	for _, packet := range []struct{ headers, payload int }{{16, 0}, {28, 8}, {28, 64}, {12, 256}, {12, 1024}, {12, 4096}} {
		for _, count := range []int{1, 16} {
			b.Run(fmt.Sprintf("%dB/%dframes", packet.payload, count), func(b *testing.B) {
				size := ethernetSize + ipv4Size + udpSize + packet.headers + packet.payload + Size
				spacing := (size/frameSpacing + 1) * frameSpacing
				umem, source := make([]byte, count*spacing), make([]byte, count*packet.payload)
				var frames, payloads [][]byte
				for i := range count {
					frames = append(frames, umem[i*spacing:][:size])
					payloads = append(payloads, source[i*packet.payload:][:packet.payload])
				}
				Seal(frames, payloads, ethernetSize, ipv4Size)
				b.SetBytes(int64(count * size))
				run(b, frames, payloads)
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/frame")
			})
		}
	}
}

// BenchmarkSeal writes each frame's BTH first, as a sender does: a load has to wait for smaller stores.
func BenchmarkSeal(b *testing.B) {
	benchmarkTrains(b, func(b *testing.B, frames, payloads [][]byte) {
		for psn := uint32(0); b.Loop(); psn++ {
			for _, frame := range frames {
				bth := (*[bthSize]byte)(frame[ethernetSize+ipv4Size+udpSize:])
				be.PutUint64(bth[:], 0x0a00_ffff_0000_0011)
				be.PutUint32(bth[8:], psn)
			}
			Seal(frames, payloads, ethernetSize, ipv4Size)
		}
	})
}

func BenchmarkCheck(b *testing.B) {
	benchmarkTrains(b, func(b *testing.B, frames, _ [][]byte) {
		for b.Loop() {
			if Check(frames, ethernetSize, ipv4Size) != len(frames) {
				b.Fatal("a sealed frame is refused")
			}
		}
	})
}
