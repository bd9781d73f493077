package nic

import (
	"testing"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

type warnedPort struct {
	link.Port
	warned bool
}

func (p *warnedPort) ExpectBursts() { p.warned = true }

func TestPortExpectsBurstsOfAllButOneReliableQP(t *testing.T) {
	sc := newScene(t, farIP)
	defer sc.close()
	rc, other, uc := sc.addQP(ib.RC, false, farIP, firstQPN), sc.addQP(ib.RC, false, farIP, firstQPN), sc.addQP(ib.UC, false, farIP, firstQPN)
	w := sc.dev.workers[0]
	port := &warnedPort{Port: w.port}
	w.do(func() { w.port = port })
	for i, step := range []struct {
		to   sceneQP
		want bool
	}{{rc, true}, {rc, false}, {other, true}, {other, false}, {uc, true}, {uc, true}} {
		p, b := wire.Packet{Opcode: wire.WriteOnly, PKey: wire.DefaultPKey, DestQP: step.to.number}, make([]byte, 64)
		_, size := p.Encode(b, 0)
		port.warned = false
		if sc.arrive(0, b[:size]); port.warned != step.want {
			t.Errorf("packet %d: the port expects bursts: %v", i, port.warned)
		}
	}
}
