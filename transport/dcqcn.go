package transport

import (
	"time"

	"github.com/rxed/rxed/transport/wire"
)

// The parameters of DCQCN. Rates are in bytes per nanosecond.
const (
	gigabit = 0.125

	lineRate     = 25 * gigabit // Where a QP starts, and above which it is no longer paced.
	minRate      = gigabit / 1000
	additiveStep = 0.04 * gigabit
	fastSteps    = 5  // Steps back towards the last rate, before the target rises too.
	hyperAfter   = 20 // Steps after which it rises faster and faster.
	alphaGain    = 1.0 / 256
	maxAlphaGain = 1.0 / 16

	cnpInterval = 50 * time.Microsecond
	stepTime    = 55 * time.Microsecond
	// burstTime is how much of a pause may be made up for, since the owner comes in batches.
	burstTime = 50 * time.Microsecond
	// maxSteps is as many as can matter after a long pause.
	maxSteps = 256

	cnpPayload = 16
)

// A pacer is both ends of DCQCN for one QP: it answers marked packets with CNPs, and limits the
// rate of its own data when CNPs come.
type pacer struct {
	owesCNP bool
	nextCNP Time

	active            bool
	rate, target      float64
	alpha             float64
	steps             int
	lastStep, lastCut Time
	period            time.Duration // Between two steps,
	step, gain        float64       // and their size for target and alpha.
	sendAt            Time          // The earliest for the next packet.
	paused            bool          // A packet may be waiting for that.
}

// marked takes a packet that a switch has marked.
func (p *pacer) marked(now Time) {
	if now >= p.nextCNP {
		p.owesCNP, p.nextCNP = true, now.Add(cnpInterval)
	}
}

func (qp *QP) transmitCNP(out *output) {
	qp.pacer.owesCNP = false
	qp.count(sentCNPs)
	reserved := out.stage(cnpPayload)
	clear(reserved)
	out.add(1)[0] = wire.Packet{Opcode: wire.CNP, PKey: wire.DefaultPKey, DestQP: qp.attr.DestQP, Payload: reserved}
}

// takeCNP cuts the rate, once for all the CNPs of one period.
func (qp *QP) takeCNP(now Time) {
	p, c := &qp.pacer, &qp.req.congestion
	p.recover(now)
	if p.active && now.Sub(p.lastCut) < p.period {
		return
	}
	if !p.active {
		p.active, p.rate, p.alpha = true, lineRate, 1
	}
	mtu := float64(qp.attr.MTU)
	if qp.req.next > qp.req.unacked && c.smoothed > 0 {
		// A cut from above what the window allows would do nothing.
		p.rate = min(p.rate, float64(c.window)*mtu/float64(c.smoothed))
	}
	// While a queue drains, its marks keep coming though the rate is already low enough. So the rate
	// to return to stays at what the path has just delivered.
	p.target = max(p.rate, min(p.target, c.recent[0].rate*mtu))
	p.rate = max(minRate, p.rate*(1-p.alpha/2))
	p.steps, p.lastStep, p.lastCut = 0, now, now

	// DCQCN was made for round trips of microseconds at tens of gigabits. On a slower path the rate
	// must not rise before a CNP could have come back, nor by more than a fraction of a packet.
	p.period = max(stepTime, c.smoothed)
	p.step = min(additiveStep, mtu/16/float64(p.period))
	p.gain = min(alphaGain*float64(p.period)/float64(stepTime), maxAlphaGain)
	p.alpha += p.gain * (1 - p.alpha)
}

// recover takes the steps up that have come due. It runs when the rate is needed, not on a timer.
func (p *pacer) recover(now Time) {
	for n := 0; p.active && now.Sub(p.lastStep) >= p.period; n++ {
		p.lastStep = p.lastStep.Add(p.period)
		p.alpha *= 1 - p.gain
		p.steps++
		switch {
		case p.steps > hyperAfter:
			p.target += p.step * float64(p.steps-hyperAfter)
		case p.steps > fastSteps:
			p.target += p.step
		}
		p.rate = (p.rate + p.target) / 2
		p.active = p.rate < lineRate && n < maxSteps
	}
}

// mustWait reports whether data has to wait.
func (p *pacer) mustWait(now Time) bool {
	p.recover(now)
	p.paused = p.active && now < p.sendAt
	return p.paused
}

// allows returns how many packets of a size may leave now, given that one may.
func (p *pacer) allows(now Time, size int) int {
	return 1 + int(float64(min(now.Sub(p.sendAt), burstTime))*p.rate)/size
}

func (p *pacer) sent(now Time, size int) {
	p.sendAt = max(p.sendAt, now.Add(-burstTime)).Add(time.Duration(float64(size) / p.rate))
}

func (p *pacer) deadline() Time {
	if p.paused {
		return p.sendAt
	}
	return Never
}
