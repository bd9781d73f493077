// Package backlog holds events that wait for their reader, and loses none.
//
// An event that repeats is counted rather than stored, and an object's events go with the object.
// So a reader that never comes costs memory in proportion to its objects, not to their events.
package backlog

import (
	"slices"

	"github.com/rxed/rxed/internal/abi"
)

// InOrder is how many events wait in their exact order. Beyond that, one that is like a waiting
// one is only counted, and the kinds that have been counted come out in turns.
const InOrder = 1024

// A Queue holds events of type E. The zero value is empty. It is not safe for concurrent use.
type Queue[E comparable] struct {
	first, last *entry[E]
	byObject    map[abi.Handle][]*entry[E]
	entries     int
	repeats     uint64 // The sum over all entries.
}

type entry[E comparable] struct {
	previous, next *entry[E]
	object         abi.Handle
	event          E
	repeats        uint64 // How often it comes again.
}

// Stored returns how many entries an object's events take.
func (q *Queue[E]) Stored(object abi.Handle) int { return len(q.byObject[object]) }

// Push adds an event of an object.
func (q *Queue[E]) Push(object abi.Handle, event E) {
	if q.entries >= InOrder || q.repeats > 0 {
		for _, e := range slices.Backward(q.byObject[object]) {
			if e.event == event {
				e.repeats++
				q.repeats++
				return
			}
		}
	}
	q.link(&entry[E]{object: object, event: event})
}

// Pop takes the next event, if there is one.
func (q *Queue[E]) Pop() (event E, ok bool) {
	e := q.first
	if e == nil {
		return event, false
	}
	siblings := q.byObject[e.object]
	siblings[0] = nil // That is e: an object's entries are in the order of the queue.
	q.byObject[e.object] = siblings[1:]
	if len(siblings) == 1 {
		delete(q.byObject, e.object)
	}
	q.unlink(e)
	if e.repeats > 0 {
		e.repeats--
		q.repeats--
		q.link(e)
	}
	return e.event, true
}

// Forget drops the events of an object.
func (q *Queue[E]) Forget(object abi.Handle) {
	for _, e := range q.byObject[object] {
		q.repeats -= e.repeats
		q.unlink(e)
	}
	delete(q.byObject, object)
}

func (q *Queue[E]) link(e *entry[E]) {
	e.previous, e.next = q.last, nil
	if q.last == nil {
		q.first, q.byObject = e, map[abi.Handle][]*entry[E]{}
	} else {
		q.last.next = e
	}
	q.last = e
	q.byObject[e.object] = append(q.byObject[e.object], e)
	q.entries++
}

func (q *Queue[E]) unlink(e *entry[E]) {
	if e.previous == nil {
		q.first = e.next
	} else {
		e.previous.next = e.next
	}
	if e.next == nil {
		q.last = e.previous
	} else {
		e.next.previous = e.previous
	}
	q.entries--
	if q.entries == 0 {
		q.byObject = nil // A map never shrinks.
	}
}
