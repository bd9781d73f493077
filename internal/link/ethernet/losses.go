package ethernet

import (
	"go.uber.org/zap"

	"github.com/rxed/rxed/internal/survey"
)

// losses finds the frames that go missing where neither the program nor a socket counts them.
type losses struct {
	steered, bypassed uint64 // At the last look.
	lost              uint64 // Steered, and never seen at a socket.
	// settling says that the program was off the interface since the last look, so that frames passed it by.
	settling       bool
	warnedBypassed bool
}

// watchLosses runs at intervals. What was steered an interval ago has arrived by now, or never will.
func (l *Link) watchLosses() error {
	t, err := l.tally()
	if err != nil {
		return err
	}
	w := &l.losses
	if !t.waiting && w.steered > t.arrived()+w.lost {
		if w.lost == 0 {
			l.log.Error("frames that XDP steered did not arrive, as happens if the driver runs the program on another device; "+
				"use --xdp-mode generic or --link udp", zap.String("counter", "xdp_lost"))
		}
		w.lost = w.steered - t.arrived()
	}
	bypassed := l.bypassed()
	if bypassed > w.bypassed && !w.settling && !w.warnedBypassed {
		w.warnedBypassed = true
		l.log.Warn("packets for UDP port 4791 reach the kernel, so they are fragments, or the driver does not run XDP on them; "+
			"check the MTUs on the way, or use --xdp-mode generic or --link udp", zap.String("counter", "xdp_bypassed"))
	}
	w.steered, w.bypassed, w.settling = t.Steered, bypassed, false
	return nil
}

// warnOfObstacles logs each that the link works in spite of, once.
func (l *Link) warnOfObstacles() {
	for _, o := range []*survey.Obstacle{l.survey.SharedSubnet(), l.genericHazard(), l.chunkLimit()} {
		if o != nil && !l.warned[*o] {
			l.warned[*o] = true
			l.log.Warn(o.String())
		}
	}
}
