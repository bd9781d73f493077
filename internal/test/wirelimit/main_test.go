package main

import (
	"runtime"
	"testing"
	"time"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost"
)

// Both measurements fail on a lost frame, so this checks delivery and says nothing of speed.
func TestEveryFrameArrives(t *testing.T) {
	testhost.NeedRoot(t)
	if runtime.NumCPU() < 2 {
		testhost.Skip(t, "needs two CPUs")
	}
	const d = 200 * time.Millisecond
	for _, payload := range []int{64, maxPayload} {
		if r, err := run(stream, payload, false, d); err != nil || r.Mpps == 0 {
			t.Errorf("stream of %d bytes: %+v, %v", payload, r, err)
		}
		if r, err := runUDP(stream, payload, netlab.Wire{MTU: mtu}, d); err != nil || r.Mpps == 0 {
			t.Errorf("trains of %d bytes: %+v, %v", payload, r, err)
		}
		if r, err := run(pingPong, payload, false, d); err != nil || r.P50 == 0 {
			t.Errorf("ping-pong of %d bytes: %+v, %v", payload, r, err)
		}
	}
}
