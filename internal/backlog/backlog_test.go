package backlog

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/rxed/rxed/internal/abi"
)

// A port that has flapped must be seen to end in the state that it is in.
func TestAlternatingEventsStillAlternate(t *testing.T) {
	const seed = 1
	random := rand.New(rand.NewPCG(seed, 0))
	var q Queue[int]
	pushed, popped := 0, 0
	pop := func() {
		if got, ok := q.Pop(); !ok || got != popped%2 {
			t.Fatalf("seed %d: event %d is %d, %v", seed, popped, got, ok)
		}
		popped++
	}
	for range 200 {
		for range random.IntN(3 * InOrder) {
			q.Push(0, pushed%2)
			pushed++
		}
		if q.Stored(0) > InOrder {
			t.Fatalf("seed %d: two kinds of event take %d entries", seed, q.Stored(0))
		}
		for range random.IntN(pushed - popped + 1) {
			pop()
		}
	}
	for popped < pushed {
		pop()
	}
	if _, ok := q.Pop(); ok {
		t.Errorf("seed %d: more events come out than went in", seed)
	}
}

func TestOnlyTheEventsOfForgottenObjectsAreDropped(t *testing.T) {
	const seed, objects = 2, 700
	random := rand.New(rand.NewPCG(seed, 0))
	var q Queue[abi.Event]
	want, got := map[abi.Event]int{}, map[abi.Event]int{}
	for range 50_000 {
		e := abi.Event{Kind: abi.EventKind(random.IntN(3)), Handle: abi.Handle(random.IntN(objects))}
		q.Push(e.Handle, e)
		want[e]++
		if random.IntN(100) == 0 {
			q.Forget(e.Handle)
			maps.DeleteFunc(want, func(other abi.Event, _ int) bool { return other.Handle == e.Handle })
		}
	}
	for e, ok := q.Pop(); ok; e, ok = q.Pop() {
		got[e]++
	}
	if !maps.Equal(got, want) {
		t.Errorf("seed %d: the events that come out are not those that went in", seed)
	}
}
