package engine

import (
	"slices"
	"time"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/cpu"
	"github.com/rxed/rxed/transport"
)

// A shard reads the doorbells that it watches on every pass. So that idle clients cost nothing,
// it parks those beyond the first few, who then have to kick it as if it were asleep.
const (
	alwaysWatched = 8
	parkAfter     = 10 * time.Millisecond
	parkInterval  = time.Millisecond
)

// A Client is one client as one shard sees it. Clients get equal shares of the shard.
type Client struct {
	bell     *abi.Doorbell
	qps      map[uint32]*QP // By doorbell number.
	limit    uint32         // Above every number that qps has had.
	lastRung transport.Time
	parked   bool
	ready    readyLists
	pause    pause
}

type clientSet struct {
	count    int
	watched  []*Client
	nobody   Client // For XRC targets, which belong to no one client.
	nextPark transport.Time
	numbers  []uint32
}

// AddClient starts to watch a doorbell.
func (s *Shard) AddClient(bell *abi.Doorbell) *Client {
	c := &Client{bell: bell, qps: map[uint32]*QP{}, parked: true}
	s.clients.count++
	s.Kicked(c, s.now)
	return c
}

// RemoveClient undoes AddClient for a client without QPs.
func (s *Shard) RemoveClient(c *Client) {
	s.Resume(c)
	s.clients.count--
	s.clients.watched = slices.DeleteFunc(s.clients.watched, func(other *Client) bool { return other == c })
}

// Kicked watches the doorbell of a client that has kicked, and lets it kick again.
func (s *Shard) Kicked(c *Client, now transport.Time) {
	c.bell.Kicked.Store(0)
	c.lastRung = now
	if c.parked {
		c.parked = false
		c.bell.Parked.Store(0)
		s.clients.watched = append(s.clients.watched, c)
	}
}

// HasParked reports whether some client has to kick even while passes go on.
func (s *Shard) HasParked() bool { return s.clients.count > len(s.clients.watched) }

// Rung reports whether a watched doorbell has work.
func (s *Shard) Rung() bool { return s.clients.rung() }

func (s *clientSet) rung() bool {
	return slices.ContainsFunc(s.watched, func(c *Client) bool { return c.bell.Top.Load() != 0 })
}

// HasClientOn reports whether a watched client last ran on the given CPU.
func (s *Shard) HasClientOn(id cpu.ID) bool {
	return slices.ContainsFunc(s.clients.watched, func(c *Client) bool { return cpu.ID(c.bell.CPU.Load()) == id })
}

// readDoorbells makes ready the QPs that clients have posted to.
func (s *Shard) readDoorbells() {
	set := &s.clients
	if len(set.watched) > alwaysWatched && s.now >= set.nextPark {
		set.nextPark = s.now.Add(parkInterval)
		set.parkIdle(s.now)
	}
	for _, c := range set.watched {
		if c.bell.Top.Load() == 0 {
			continue
		}
		c.lastRung, set.numbers = s.now, c.bell.Drain(set.numbers[:0], c.limit)
		for _, n := range set.numbers {
			if q := c.qps[n]; q != nil {
				q.Posted()
			}
		}
	}
}

func (s *clientSet) parkIdle(now transport.Time) {
	for i := len(s.watched) - 1; i >= 0 && len(s.watched) > alwaysWatched; i-- {
		c := s.watched[i]
		if now.Sub(c.lastRung) < parkAfter {
			continue
		}
		c.bell.Parked.Store(1)
		if c.bell.Top.Load() != 0 { // A client that rang before it could see the flag does not kick.
			c.bell.Parked.Store(0)
			continue
		}
		c.parked, s.watched = true, slices.Delete(s.watched, i, i+1)
	}
}
