package verbs

import (
	"context"
	"sync"

	"github.com/rxed/rxed/internal/abi"
)

// An Event is something that happened to an object outside any work request. At most one of QP,
// CQ and SRQ is set; with none, the event is the device's.
type Event struct {
	Type  EventType
	Cause Cause // The exact reason for an error.
	QP    *QP
	CQ    *CQ
	SRQ   *SRQ
}

// A listener is an object with events of a kind of its own.
type listener interface{ hear(message []byte) }

// maxEvents is how many unread events are kept. Beyond that the oldest go.
const maxEvents = 1 << 16

// An eventQueue holds events as they came, so that it keeps no closed object alive.
type eventQueue struct {
	mu      sync.Mutex
	list    []abi.Event
	arrived chan struct{}
}

func (q *eventQueue) push(e abi.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.list) == maxEvents {
		q.list = q.list[1:]
	}
	q.list = append(q.list, e)
	signal(q.arrived)
}

func (q *eventQueue) pop() (e abi.Event, ok bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.list) == 0 {
		return e, false
	}
	if e, q.list = q.list[0], q.list[1:]; len(q.list) > 0 {
		signal(q.arrived)
	}
	return e, true
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// readEvents hands out what arrives on the device's channel, until the daemon closes it.
func (d *Device) readEvents() {
	var buffer [abi.MaxMessage]byte
	for {
		n, err := d.channel.Read(buffer[:])
		if err != nil {
			break
		}
		switch e := abi.ParseEvent(buffer[:n]); e.Kind {
		case abi.EventCompletion:
			if cq, ok := d.find(e.Handle).(*CQ); ok {
				cq.waiters.wakeAll()
			}
		case abi.EventAsync:
			d.events.push(e)
		default:
			if o, ok := d.find(e.Handle).(listener); ok {
				o.hear(buffer[:n])
			}
		}
	}
	if d.whyGone() == ErrDeviceLost { //nolint:errorlint // It returns the values themselves.
		d.events.push(abi.Event{Type: EventDeviceFatal})
	}
	d.failed.Store(true)
	close(d.gone)
}

// NextEvent waits for the next asynchronous event. Those of objects that have been closed are left
// out. If the daemon stops, the last event is EventDeviceFatal, and then comes [ErrDeviceLost].
func (d *Device) NextEvent(ctx context.Context) (Event, error) {
	for {
		gone := d.failed.Load()
		if raw, ok := d.events.pop(); ok {
			o := d.find(raw.Handle)
			if o == nil && raw.Handle != 0 {
				continue
			}
			e := Event{Type: raw.Type, Cause: raw.Cause}
			e.QP, _ = o.(*QP)
			e.CQ, _ = o.(*CQ)
			e.SRQ, _ = o.(*SRQ)
			return e, nil
		}
		if gone {
			return Event{}, d.whyGone()
		}
		select {
		case <-d.events.arrived:
		case <-d.gone:
		case <-ctx.Done():
			return Event{}, ctx.Err()
		}
	}
}
