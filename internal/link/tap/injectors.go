package tap

import (
	"math"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/transport"
)

// injectors carries out a plan on one port.
type injectors struct {
	plan *plan
	each []*injector // For each of the plan's rules.
	turn int         // Which of them releases first.
	faultCounts
}

// follow takes a new plan, or none, after it has passed on all that was delayed by the rules that end.
// The others go on undisturbed.
func (all *injectors) follow(next *plan, shard int, deliver func(*link.Train)) {
	ending := all.each
	all.plan, all.each = next, nil
	if next != nil {
		for _, r := range *next {
			if i := slices.IndexFunc(ending, func(in *injector) bool { return in.faults == &r.faults }); i >= 0 {
				all.each = append(all.each, ending[i])
				ending = slices.Delete(ending, i, i+1)
			} else {
				all.each = append(all.each, &injector{faults: &r.faults, random: rand.New(rand.NewPCG(r.faults.Seed, uint64(shard))), faultCounts: &all.faultCounts})
			}
		}
	}
	for _, in := range ending {
		in.release(transport.Never-1, math.MaxInt, deliver)
	}
}

func (all *injectors) inject(now transport.Time, t *link.Train, deliver func(*link.Train)) {
	source, _ := t.Envelope.Addresses()
	i, found := all.plan.find(source)
	if !found {
		i, found = all.plan.find(netip.Addr{})
	}
	if found {
		all.each[i].inject(now, t, deliver)
	} else {
		deliver(t)
	}
}

// release passes on some of the packets that are due, and returns their number.
func (all *injectors) release(now transport.Time, deliver func(*link.Train)) (n int) {
	all.turn = (all.turn + 1) % len(all.each)
	for i := range all.each {
		n += all.each[(all.turn+i)%len(all.each)].release(now, maxReleased-n, deliver)
	}
	return n
}

func (all *injectors) nextDue() transport.Time {
	due := transport.Never
	for _, in := range all.each {
		due = min(due, in.nextDue())
	}
	return due
}
