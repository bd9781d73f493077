package nic

import (
	"encoding/binary"
	"testing"
)

func TestDelayLineKeepsItsOrderAsItGrows(t *testing.T) {
	var line delayLine
	added, taken := uint32(0), uint32(0)
	take := func() {
		if got := binary.BigEndian.Uint32(line.at(line.head).bytes); got != taken {
			t.Fatalf("frame %d came in place of %d", got, taken)
		}
		line.head++
		taken++
	}
	for line.add(0, binary.BigEndian.AppendUint32(nil, added), true) {
		added++
		if added%3 == 0 {
			take()
		}
	}
	if added-taken != maxDelayed {
		t.Errorf("the line is full with %d frames", added-taken)
	}
	for taken < added {
		take()
	}
}
