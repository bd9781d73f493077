package transport

import "time"

const (
	// The rate of responses rises once in each period, which is kept between these bounds.
	minRisePeriod = 200 * time.Microsecond
	maxRisePeriod = 50 * time.Millisecond
	// Between responses there is at most slowestReplies. Below fastestReplies they are not spaced.
	slowestReplies = 10 * time.Millisecond
	fastestReplies = 100 * time.Nanosecond
	// probeLag is how many responses may have left after the one that a mere probe asks for.
	probeLag = 2
)

// A replyPacer slows READ responses down for a peer that asks for more than the path can carry.
//
// Responses are not acknowledged, but a repeated request says that all before its PSN has arrived.
// The lag is how many responses had left from that PSN on. If losses are less than two lags apart,
// a queue is overflowing, and the responder falls to the rate at which responses have been arriving.
// While no request is repeated the rate rises, faster and faster, unless that silence is doubtful.
// Responses then only trickle for as long as the peer's timer may run.
type replyPacer struct {
	spacer
	high     seq // The PSN after the latest response, not counting holes that were filled.
	cutUntil seq // Holes before it date from before the last cut.

	arrived   seq           // The PSN of the last loss,
	arrivedAt Time          // when the peer reported it,
	took      time.Duration // and how long it had taken to get there.
	lossGap   seq           // The mean number of PSNs between losses.

	period time.Duration
	riseAt Time
	rises  int

	silence      silence
	calmInterval float64 // The interval when the silence began.
	trickleUntil Time    // Or 0.
}

// repeated takes a request that asks for y again from the PSN s on: for all the rest, or for a hole.
func (p *replyPacer) repeated(now Time, y *reply, s seq, rest bool) {
	lag, length := p.high-s, y.end-y.first
	if rest {
		p.high = min(p.high, s)
	}
	timedOut := rest && length > maxWholeRead && p.silence.ended(now, &y.rest, s)
	if timedOut || p.trickleUntil != 0 {
		p.resume(now)
	}
	switch {
	case timedOut: // That says nothing about the path's rate.
		p.arrived, p.arrivedAt = s, now
	case length <= maxWholeRead, lag > length+baseWindow: // The peer asks in parts, under a window.
	case lag <= probeLag, y.rest.next == y.rest.from, s < y.rest.from, s < p.arrived:
	case !rest && s < p.cutUntil:
	case s == p.arrived && now.Sub(p.arrivedAt) < 2*p.took: // The answer may still be in the queue.
	default:
		p.lost(now, s, lag, &y.rest)
	}
	p.silence.sent, p.calmInterval = 0, p.interval
}

// resume returns to the rate at which the silence began.
func (p *replyPacer) resume(now Time) {
	p.interval, p.trickleUntil, p.sendAt = p.calmInterval, 0, now
	p.rises, p.riseAt = p.rises/4, now.Add(p.period)
}

// lost takes the loss of the response s, which belongs to a span.
func (p *replyPacer) lost(now Time, s, lag seq, in *span) {
	took := max(now.Sub(in.startedAt), 1)
	interval := float64(took) / float64(max(s-in.from, 1))
	interval = min(interval, float64(now.Sub(p.arrivedAt))/float64(max(s-p.arrived, 1)))
	gap := s - in.from
	if p.took != 0 {
		gap = (p.lossGap + min(s-p.arrived, 8*lag)) / 2
	}
	p.arrived, p.arrivedAt, p.took, p.lossGap = s, now, took, gap
	switch delay := time.Duration(float64(lag) * p.interval); {
	case p.interval == 0 && gap < 2*lag:
		p.cut(now, interval, took/2)
	case gap < 2*lag:
		p.cut(now, max(p.interval, min(interval, 2*p.interval)), delay)
	case delay > longPath, delay > 0 && lag > standingPackets:
		// A queue of lag packets that fills in gap packets is fed too fast by that ratio.
		p.cut(now, max(p.interval*(1+float64(lag)/float64(gap)), min(interval, 1.5*p.interval)), delay)
	}
	// A short pause makes room in the queue for the response that the peer is waiting for.
	p.sendAt = max(p.sendAt, now.Add(min(p.period, time.Duration(float64(lag)/4*p.interval))))
}

func (p *replyPacer) cut(now Time, interval float64, period time.Duration) {
	p.interval, p.cutUntil = min(interval, float64(slowestReplies)), p.high
	p.period, p.rises = min(max(period, minRisePeriod), maxRisePeriod), p.rises/4
	p.riseAt = now.Add(p.period)
}

// began takes the start of a reply at the PSN s. The first of all stands in for the last loss.
func (p *replyPacer) began(now Time, s seq) {
	if p.high == 0 && p.took == 0 {
		p.arrived, p.arrivedAt = s, now
	}
}

// sentReplies accounts for n responses.
func (p *replyPacer) sentReplies(now Time, n seq) {
	p.sent(now, n)
	p.silence.sent += n
	switch q := &p.silence; {
	case !q.doubtful():
		if p.interval != 0 && now >= p.riseAt {
			p.rise(now)
		}
	case p.trickleUntil == 0:
		trickle := min(q.timer/time.Duration(q.usual()), slowestReplies)
		p.interval, p.trickleUntil, p.sendAt = max(p.calmInterval, float64(trickle)), now.Add(q.timer+q.timer/4), now
	case now >= p.trickleUntil: // The responses have been arriving after all.
		q.timer = 0
		p.resume(now)
	}
}

func (p *replyPacer) rise(now Time) {
	p.rises, p.riseAt = min(p.rises+1, 32), now.Add(p.period)
	p.interval /= 1 + float64(p.rises*p.rises)/4096
	if p.interval < float64(fastestReplies) {
		p.spacer = spacer{}
	}
}
