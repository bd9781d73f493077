package tap

import (
	"encoding/binary"
	"testing"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/wire"
)

func TestDelayLineKeepsItsOrderAsItGrows(t *testing.T) {
	var line delayLine
	var train link.Train
	added, taken := uint32(0), uint32(0)
	take := func() {
		line.takeTrain(&train)
		if got := binary.BigEndian.Uint32(train.Packets[0].Payload); got != taken || len(train.Packets) != 1 {
			t.Fatalf("packet %d and %d more came in place of %d", got, len(train.Packets)-1, taken)
		}
		taken++
	}
	for line.add(transport.Time(added), nil, &wire.Packet{Payload: binary.BigEndian.AppendUint32(nil, added)}, 0) {
		added++
		if added%3 == 0 {
			take()
		}
	}
	if added-taken != maxDelayed {
		t.Errorf("the line is full with %d packets", added-taken)
	}
	for taken < added {
		take()
	}
}
