// Package sim runs the device's engine on a simulated network, in virtual time.
//
// A [Network] is a star of [Host]s around one switch. Each host is one real shard, with real queues,
// keys and framing, and a client that posts to its [Endpoint]s. Hosts exchange whole frames over
// [Link]s that delay, lose, duplicate, reorder and corrupt them. All chance comes from the seed, so a
// seed replays a run exactly.
//
// Nothing here is safe for concurrent use, but separate networks share nothing that changes.
package sim

import (
	"container/heap"
	"time"

	"github.com/rxed/rxed/transport"
)

// A Clock is virtual time: it jumps from one scheduled action to the next.
type Clock struct {
	now       transport.Time
	agenda    agenda
	scheduled uint64
}

// Now returns the time of the action that is running.
func (c *Clock) Now() transport.Time { return c.now }

// At schedules f. Actions with the same time run in the order in which they were scheduled.
func (c *Clock) At(t transport.Time, f func()) {
	c.scheduled++
	heap.Push(&c.agenda, &action{max(t, c.now), c.scheduled, f})
}

// After schedules f for d from now.
func (c *Clock) After(d time.Duration, f func()) { c.At(c.now.Add(d), f) }

// Run lets d pass.
func (c *Clock) Run(d time.Duration) { c.RunUntil(d, func() bool { return false }) }

// RunUntil lets time pass until done is true, but no more than limit, and reports whether it is.
func (c *Clock) RunUntil(limit time.Duration, done func() bool) bool {
	end := c.now.Add(limit)
	for !done() {
		if len(c.agenda) == 0 || c.agenda[0].at > end {
			c.now = end
			return false
		}
		next := heap.Pop(&c.agenda).(*action)
		c.now = next.at
		next.run()
	}
	return true
}

type action struct {
	at    transport.Time
	order uint64
	run   func()
}

// An agenda is a heap of actions, the earliest first.
type agenda []*action

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)   { *a = append(*a, x.(*action)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
