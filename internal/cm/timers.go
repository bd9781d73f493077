package cm

import (
	"container/heap"
	"syscall"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport"
)

// An exponent is a time on the wire: 4.096 us times 2 to its power.
type exponent uint8

// duration is kept within reason, since the peer chooses most exponents.
func (e exponent) duration() time.Duration { return 4096 * time.Nanosecond << min(max(e, 14), 24) }

const (
	// responseTimeout is a quarter of Linux's. A slow client loses nothing by that: a repeated
	// message gets an MRA, from Linux too.
	responseTimeout exponent = 18 // 1.1 s
	maxRetries               = 15
	serviceTimeout  exponent = 22 // 17 s: what an MRA asks for.
	ackTimeout      exponent = 17 // 0.54 s, as on Linux.
	targetACKDelay  exponent = 15

	// linger is how long a refusal or a SIDR reply is kept, in case it is lost. Linux asks again
	// after 4.8 s.
	linger = 6 * time.Second

	// noListenerDelay is the wait before a request that found no listener is repeated.
	noListenerDelay = 50 * time.Millisecond
)

// A timerHeap holds the IDs whose timers run, the earliest first.
type timerHeap []*ID

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].deadline < h[j].deadline }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timerIndex, h[j].timerIndex = i, j
}

func (h *timerHeap) Push(id any) {
	id.(*ID).timerIndex = len(*h)
	*h = append(*h, id.(*ID))
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	id := (*h)[last]
	(*h)[last], *h, id.timerIndex = nil, (*h)[:last], -1
	return id
}

func (id *ID) startTimer(deadline transport.Time) {
	id.stopTimer()
	id.deadline = deadline
	heap.Push(&id.manager.timers, id)
}

func (id *ID) stopTimer() {
	if id.timerIndex >= 0 {
		heap.Remove(&id.manager.timers, id.timerIndex)
	}
}

// Deadline returns when Expire is next due, which is [transport.Never] while nothing is under way.
func (m *Manager) Deadline() transport.Time {
	if len(m.timers) == 0 {
		return transport.Never
	}
	return m.timers[0].deadline
}

// Expire fires the timers that are due.
func (m *Manager) Expire(now transport.Time) {
	for len(m.timers) > 0 && m.timers[0].deadline <= now {
		id := m.timers[0]
		switch id.stopTimer(); {
		case id.state == stateTimewait:
			id.leaveTimewait()
		case id.state == stateFailed || id.state == stateAnswered:
			m.forget(id)
		case id.retriesLeft > 0:
			m.counters[countRetries]++
			id.retriesLeft--
			id.transmit(now)
		default:
			m.counters[countTimeouts]++
			id.giveUp(now)
		}
	}
}

// ask sends a message, and repeats it until the state changes.
func (id *ID) ask(now transport.Time, next state, msg message) {
	id.state, id.last, id.retriesLeft = next, msg.encode(), id.maxRetries
	id.transmit(now)
}

func (id *ID) transmit(now transport.Time) {
	id.extended = false
	id.manager.host.Send(id.path, id.last)
	id.startTimer(now.Add(id.patience.duration()))
}

func (id *ID) giveUp(now transport.Time) {
	const timedOut = -int32(syscall.ETIMEDOUT)
	switch id.state {
	case stateDREQSent:
		id.enterTimewait(now, timedOut)
		return
	case stateSIDRSent:
		id.conclude(now, stateFailed, nil)
	default:
		id.reject(now, reasonTimeout, nil)
	}
	id.report(abi.CMEvent{Type: abi.CMUnreachable, Status: timedOut})
}

// handleMRA waits longer for a peer that is slow. It does so once for each message sent, so that
// the wait stays bounded.
func (m *Manager) handleMRA(now transport.Time, path Path, msg *message) {
	switch id := m.find(path, msg); {
	case id == nil, (id.state != stateREQSent || msg.about != aboutREQ) && (id.state != stateREPSent || msg.about != aboutREP):
		m.counters[dropUnexpected]++
	case id.extended:
		m.counters[countDuplicates]++
	default:
		id.extended = true
		id.startTimer(now.Add(msg.serviceTimeout.duration() + id.patience.duration()))
	}
}

// stall answers a repeated message that the client has not yet acted on.
func (id *ID) stall(about subject) {
	mra := id.message(kindMRA)
	mra.about, mra.serviceTimeout = about, serviceTimeout
	id.send(mra)
}
