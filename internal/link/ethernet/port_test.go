package ethernet

import (
	"bytes"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

func TestPacketsReachTheWorkerOfTheirQP(t *testing.T) {
	for _, mode := range []XDPMode{XDPNative, XDPGeneric} {
		t.Run(mode.String(), func(t *testing.T) {
			a, b := pair(t, netlab.Wire{MTU: 4200, Queues: 4}, Config{Workers: 4, Mode: mode})
			if want := mode.String() + " XDP, copy mode"; b.State().Mode != want {
				t.Errorf("mode is %q, want %q", b.State().Mode, want)
			}
			// The top byte of the field is not part of the QP number.
			owners := map[uint32]int{0: 0, 1: 0, 0xffffff: 0, 2: 2, 3: 3, 4: 0, 5: 1, 0xfffffe: 2, 0x80000001: 0}
			sent := uint64(0)
			for queue := range 4 {
				for qpn, worker := range owners {
					deliver(t, a.ports[queue].sockets, b.ports[worker].sockets, b.packet(qpn, 0))
					deliver(t, a.ports[queue].sockets, b.ports[worker].sockets, packet(b.State().MAC, b.IPv6, qpn, 4096+32))
					sent += 2
				}
			}
			deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(3, 0)[:14+20+8+11])
			padded := b.packet(3, 6)
			padded[39] = 8 + 11 // The UDP length.
			deliver(t, a.ports[0].sockets, b.ports[0].sockets, padded)
			if got := b.counter("xdp_steered"); got != sent+2 {
				t.Errorf("%d steered, want %d", got, sent+2)
			}
		})
	}
}

func TestKernelKeepsOtherTraffic(t *testing.T) {
	testhost.NeedTool(t, "ping")
	a, b := pair(t, netlab.Wire{MTU: 4200, Queues: 2}, Config{})
	a.Run(t, "ping", "-c1", "-s4100", b.IPv4.String())
	a.Run(t, "ping", "-c1", "-s9000", b.IPv6.String())
	leftToKernel(t, a, b, packet(b.State().MAC, netip.MustParseAddr("192.0.2.77"), 2, 8))
	if b.counter("xdp_passed") < 5 || b.counter("xdp_steered") != 1 {
		t.Errorf("%d passed and %d steered", b.counter("xdp_passed"), b.counter("xdp_steered"))
	}
}

func TestStalledWorkerHasSlackAndStarvesNoOther(t *testing.T) {
	const slack, sent = 2048, 5000
	for _, workers := range []int{1, 2} {
		a, b := pair(t, netlab.Wire{MTU: 4200}, Config{Workers: workers})
		frame := b.packet(2, 4096)
		for range sent {
			send(a.ports[0].sockets, frame)
		}
		testhost.Eventually(t, "the excess is counted", func() bool {
			return b.counter("xsk_rx_ring_full")+b.counter("xsk_rx_dropped")+a.counter("xsk_tx_dropped") == sent-slack
		})
		if workers > 1 {
			deliver(t, a.ports[0].sockets, b.ports[1].sockets, b.packet(3, 4096))
		}
		if got := each(b.ports[0].sockets, sent, func([]byte) {}); got != slack {
			t.Errorf("%d workers: %d frames were kept, want %d", workers, got, slack)
		}
		deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(4, 4096))
	}
}

func TestWorkersShareAQueue(t *testing.T) {
	const workers, rounds, batch = 3, 100, 8
	a, b := pair(t, netlab.Wire{MTU: 4200}, Config{Workers: workers})
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			from, to, frame := a.ports[worker].sockets, b.ports[worker].sockets, b.packet(uint32(workers+worker), 4096)
			verify := func(f []byte) {
				if !bytes.Equal(f, frame) {
					t.Errorf("worker %d received a wrong frame", worker)
				}
			}
			for range rounds {
				for range batch {
					put(from, frame, len(frame))
				}
				from.Flush()
				for left := batch; left > 0; left -= each(to, left, verify) {
					if !sleep(to) {
						t.Errorf("worker %d lost a frame", worker)
						return
					}
				}
			}
		})
	}
	running.Wait()
}

func TestBusyQueueStarvesNoOther(t *testing.T) {
	a, b := pair(t, netlab.Wire{Queues: 2}, Config{Workers: 2})
	for range 10 {
		send(a.ports[0].sockets, b.packet(2, 0))
	}
	send(a.ports[1].sockets, b.packet(2, 1))
	testhost.Eventually(t, "all are steered", func() bool { return b.counter("xdp_steered") == 11 })
	if first, second := receive(t, b.ports[0].sockets), receive(t, b.ports[0].sockets); len(first) == len(second) {
		t.Error("two calls in a row read the same queue")
	}
}

func TestFrameTooLongForRoCEIsCounted(t *testing.T) {
	a, b := pair(t, netlab.Wire{MTU: 9000}, Config{})
	a.Do(t, func() {
		fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
		check(t, err)
		check(t, unix.Sendto(fd, b.packet(2, 8000), 0, &unix.SockaddrLinklayer{Ifindex: a.ifindex}))
		check(t, unix.Close(fd))
	})
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(2, link.MaxFrame-54))
	if got := b.counter("xsk_rx_too_long"); got != 1 || b.State().MTU != link.MaxFrame-frameOverhead {
		t.Errorf("%d too long at MTU %d", got, b.State().MTU)
	}
}

func TestPortsDoNotAllocate(t *testing.T) {
	a, b := pair(t, netlab.Wire{MTU: 4200}, Config{})
	from, to, frame, received := a.ports[0].sockets, b.ports[0].sockets, b.packet(2, 4096), 0
	count := func([]byte) { received++ }
	// So many that what the links allocate meanwhile, as they follow their interfaces, is rounded away.
	allocations := testing.AllocsPerRun(5000, func() {
		send(from, frame)
		to.Descriptors()
		to.Sleep()
		to.Wake()
		each(to, 8, count)
	})
	if allocations != 0 || received == 0 {
		t.Errorf("%v allocations for each of %d frames", allocations, received)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	for _, queues := range []int{1, 3, 4, 5, 16, 48, 64} {
		chunks := 0
		for i := range queues {
			c := queueConfig(Config{Workers: 8}, 1, i, queues)
			chunks += c.ReceiveChunks + 2*c.SendFrames
		}
		if mib := chunks >> 8; mib > 145 {
			t.Errorf("%d queues lock %d MiB", queues, mib)
		}
	}
	a, b := pair(t, netlab.Wire{Queues: 64}, Config{})
	deliver(t, a.ports[0].sockets, b.ports[0].sockets, b.packet(2, 0))
	if got := len(b.ports[0].Descriptors()); got != 1+64 {
		t.Errorf("%d descriptors for 64 queues", got)
	}
}

// BenchmarkStream sends from one thread to another, with a window that prevents loss.
func BenchmarkStream(b *testing.B) {
	for _, payload := range []int{64, 4096} {
		b.Run(fmt.Sprint(payload), func(b *testing.B) {
			from, to := pair(b, netlab.Wire{MTU: 4200}, Config{})
			b.SetBytes(int64(payload))
			b.ResetTimer()
			stream(b, from.ports[0].sockets, to.ports[0].sockets, to.packet(2, payload+4))
		})
	}
}

func stream(b *testing.B, from, to *sockets, frame []byte) {
	const batch, window, headers = 32, 128, 54
	var received atomic.Int64
	var done atomic.Bool
	var receiving sync.WaitGroup
	receiving.Go(func() {
		for !done.Load() {
			if n := each(to, 64, func([]byte) {}); n > 0 {
				received.Add(int64(n))
			}
		}
	})
	defer receiving.Wait()
	defer done.Store(true)
	for sent := 0; sent < b.N; sent += batch {
		for start := time.Now(); sent-int(received.Load()) > window-batch; {
			if time.Since(start) > time.Second {
				b.Fatal("frames were lost")
			}
		}
		for range batch {
			put(from, frame, headers)
		}
		from.Flush()
	}
}
