package transport

import "sort"

// A fifo is a ring of items, oldest first, under indices that only grow. It starts empty and
// doubles when it must, so that an idle QP is small.
type fifo[T any] struct {
	slots      []T
	head, tail uint32
}

func (f *fifo[T]) len() int       { return int(f.tail - f.head) }
func (f *fifo[T]) at(i uint32) *T { return &f.slots[i&uint32(len(f.slots)-1)] }

// spare returns the slot after the last item. Pointers to other slots become invalid.
func (f *fifo[T]) spare() *T {
	if f.len() == len(f.slots) {
		f.grow()
	}
	return f.at(f.tail)
}

func (f *fifo[T]) grow() {
	old := *f
	f.slots = make([]T, max(1, 2*len(f.slots)))
	for i := f.head; i != f.tail; i++ {
		*f.at(i) = *old.at(i)
	}
}

// search returns the first item before the index end that satisfies found. There must be one, and
// all items after it must satisfy found too.
func (f *fifo[T]) search(end uint32, found func(*T) bool) *T {
	n := sort.Search(int(end-f.head), func(i int) bool { return found(f.at(f.head + uint32(i))) })
	return f.at(f.head + uint32(n))
}
