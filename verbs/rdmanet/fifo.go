package rdmanet

import "slices"

// A fifo is a queue that allocates only to grow.
type fifo[T any] struct {
	items []T
	head  int
}

func (f *fifo[T]) len() int  { return len(f.items) - f.head }
func (f *fifo[T]) front() *T { return &f.items[f.head] }

func (f *fifo[T]) push(item T) {
	if len(f.items) == cap(f.items) && f.head > f.len() {
		f.items, f.head = slices.Delete(f.items, 0, f.head), 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() (item T) {
	item, *f.front() = *f.front(), item
	f.head++
	if f.len() == 0 {
		f.items, f.head = f.items[:0], 0
	}
	return item
}

// shrink frees the room that is not in use.
func (f *fifo[T]) shrink() { f.items, f.head = append([]T(nil), f.items[f.head:]...), 0 }
