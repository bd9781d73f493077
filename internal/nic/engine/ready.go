package engine

// A readyQueue holds the QPs that may have something to send. Its lists take turns, and so do the QPs
// in each list. So a client waits for one turn of each other client, however many QPs those have.
type readyQueue struct {
	urgent      readyList // Goes before all others.
	first, last *readyList
}

// readyLists are one client's. A QP that has just become ready, perhaps with only an ACK to send, does not
// wait behind those that have had a turn and want more.
type readyLists struct{ woken, streaming readyList }

type readyList struct {
	first, last *QP
	next        *readyList
}

func (l *readyList) push(q *QP) {
	if l.first == nil {
		l.first = q
	} else {
		l.last.nextReady = q
	}
	l.last, q.ready = q, true
}

func (l *readyList) pop() *QP {
	q := l.first
	l.first, q.nextReady, q.ready = q.nextReady, nil, false
	return q
}

func (r *readyQueue) empty() bool { return r.first == nil && r.urgent.first == nil }

// pushWoken adds a QP that has new work.
func (r *readyQueue) pushWoken(q *QP) { r.push(&q.client.ready.woken, q) }

// pushBack adds a QP that has more to send after its turn.
func (r *readyQueue) pushBack(q *QP) { r.push(&q.client.ready.streaming, q) }

// pushFront adds a QP ahead of all lists.
func (r *readyQueue) pushFront(q *QP) {
	if !q.ready {
		r.urgent.push(q)
	}
}

func (r *readyQueue) push(l *readyList, q *QP) {
	if q.ready {
		return
	}
	if l.first == nil {
		r.appendList(l)
	}
	l.push(q)
}

func (r *readyQueue) appendList(l *readyList) {
	if r.first == nil {
		r.first = l
	} else {
		r.last.next = l
	}
	r.last = l
}

func (r *readyQueue) pop() *QP {
	if r.urgent.first != nil {
		return r.urgent.pop()
	}
	l := r.first
	r.first, l.next = l.next, nil
	q := l.pop()
	if l.first != nil {
		r.appendList(l)
	}
	return q
}
