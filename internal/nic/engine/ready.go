package engine

// A readyQueue holds the QPs that may have something to send. Its lanes take turns, and so do the QPs
// in each lane. So a client waits for one turn of each other client, however many QPs those have.
type readyQueue struct {
	urgent      lane // Goes before all others.
	first, last *lane
}

// lanes are one client's. A QP that has just become ready, perhaps with only an ACK to send, does not
// wait behind those that have had a turn and want more.
type lanes struct{ woken, streaming lane }

type lane struct {
	first, last *QP
	next        *lane
}

func (l *lane) push(q *QP) {
	if l.first == nil {
		l.first = q
	} else {
		l.last.nextReady = q
	}
	l.last, q.ready = q, true
}

func (l *lane) pop() *QP {
	q := l.first
	l.first, q.nextReady, q.ready = q.nextReady, nil, false
	return q
}

func (r *readyQueue) empty() bool { return r.first == nil && r.urgent.first == nil }

// pushWoken adds a QP that has new work.
func (r *readyQueue) pushWoken(q *QP) { r.push(&q.client.lanes.woken, q) }

// pushBack adds a QP that has more to send after its turn.
func (r *readyQueue) pushBack(q *QP) { r.push(&q.client.lanes.streaming, q) }

// pushFront adds a QP ahead of all lanes.
func (r *readyQueue) pushFront(q *QP) {
	if !q.ready {
		r.urgent.push(q)
	}
}

func (r *readyQueue) push(l *lane, q *QP) {
	if q.ready {
		return
	}
	if l.first == nil {
		r.appendLane(l)
	}
	l.push(q)
}

func (r *readyQueue) appendLane(l *lane) {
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
		r.appendLane(l)
	}
	return q
}
