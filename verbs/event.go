package verbs

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/backlog"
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

// An eventQueue holds the unread events of open objects. It keeps no object alive.
type eventQueue struct {
	mu      sync.Mutex
	unread  backlog.Queue[abi.Event]
	arrived chan struct{}
	fatal   atomic.Bool // EventDeviceFatal is still to be read, after all others.
}

func (q *eventQueue) push(e abi.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unread.Push(e.Handle, e)
	signal(q.arrived)
}

func (q *eventQueue) pop() (abi.Event, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e, ok := q.unread.Pop()
	if ok {
		signal(q.arrived) // There may be more, for another reader.
	}
	return e, ok
}

func (q *eventQueue) forget(h abi.Handle) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unread.Forget(h)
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
			if e.Handle != 0 && d.find(e.Handle) == nil { // It has been closed since.
				d.events.forget(e.Handle)
			}
		default:
			if o, ok := d.find(e.Handle).(listener); ok {
				o.hear(buffer[:n])
			}
		}
	}
	d.events.fatal.Store(d.whyGone() == ErrDeviceLost) //nolint:errorlint // It returns the values themselves.
	d.failed.Store(true)
	close(d.gone)
}

// NextEvent waits for the next asynchronous event. Those of objects that have been closed are left
// out, and no other is lost, however late it is read. If the daemon stops, the last event is EventDeviceFatal, and then comes [ErrDeviceLost].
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
		if gone && d.events.fatal.Swap(false) {
			return Event{Type: EventDeviceFatal}, nil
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
