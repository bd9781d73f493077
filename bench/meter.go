package bench

import "time"

const (
	peakWindow    = 10 * time.Millisecond
	progressEvery = 2 * time.Second
)

// A meter times one round at one end. Its times count from the start of the round.
type meter struct {
	began    time.Time
	duration time.Duration // 0 if the round ends by count.
	messages uint64
	latest   time.Duration // When the last of them completed.
	shown    time.Duration // When progress was last shown.

	windowStart    time.Duration
	windowMessages uint64
	peak           float64 // Messages a second.

	laps histogram
}

func (m *meter) reset(duration time.Duration) { *m = meter{duration: duration} }
func (m *meter) start()                       { m.began = time.Now() }
func (m *meter) now() time.Duration           { return time.Since(m.began) }

// expired reports whether the round's time was up at the last completion.
func (m *meter) expired() bool { return m.duration > 0 && m.latest >= m.duration }

// count notes that n messages of a bandwidth test have just completed.
func (m *meter) count(n uint64) {
	m.latest = m.now()
	m.messages += n
	m.windowMessages += n
	if span := m.latest - m.windowStart; span >= peakWindow {
		m.peak = max(m.peak, float64(m.windowMessages)/span.Seconds())
		m.windowStart, m.windowMessages = m.latest, 0
	}
}

// lap ends one round trip and starts the next, with one reading of the clock.
func (m *meter) lap() {
	now := m.now()
	m.laps.add(now - m.latest)
	m.latest = now
	m.messages++
}

// resume starts a round trip after a pause.
func (m *meter) resume() { m.latest = m.now() }

// A tally is what one end saw of a round.
type tally struct {
	Completed, Received uint64
	Elapsed             time.Duration
	Peak                float64
	RoundTrips          Latency
}

func (m *meter) tally(received uint64) tally {
	return tally{m.messages, received, m.latest, m.peak, m.laps.summary()}
}

func (s *stage) showProgress() {
	if m := &s.meter; m.latest-m.shown >= progressEvery && s.out.Progress != nil {
		s.out.Progress(s.size, m.messages, m.latest)
		m.shown = m.latest
		m.resume() // Printing is no part of the next round trip.
	}
}
