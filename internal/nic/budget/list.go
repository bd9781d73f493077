package budget

// A list is a doubly linked list whose nodes are part of its elements. Unlike container/list, it
// does not allocate.
type list[T any] struct{ first, last *node[T] }

type node[T any] struct {
	owner      *T
	list       *list[T] // Nil unless it is in one.
	prev, next *node[T]
}

func (l *list[T]) pushBack(n *node[T], owner *T) {
	*n = node[T]{owner: owner, list: l, prev: l.last}
	if l.last == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last = n
}

func (n *node[T]) remove() {
	if n.prev == nil {
		n.list.first = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		n.list.last = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = node[T]{}
}
