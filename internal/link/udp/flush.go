package udp

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/icrc"
)

func (p *port) Flush() (backlog bool) {
	o := &p.out
	for o.blocked = false; o.next < len(o.trains) && !o.blocked; {
		t := &o.trains[o.next]
		if t.sent > 0 {
			p.sendRest(t)
			continue
		}
		switch errno := p.sendTrains(t.socket); {
		case errno == 0:
		case errno == unix.EAGAIN:
			o.blocked = true
		case t.count > 1 && (errno == unix.EIO || errno == unix.EINVAL || errno == unix.EMSGSIZE):
			p.breakUp(t)
		default:
			p.countUnsent(errno, t, t.count)
			o.next++
		}
	}
	if !o.blocked {
		o.trains, o.next, o.used = o.trains[:0], 0, icrc.Headroom
	}
	return o.blocked
}

// sendTrains gives a socket the next trains that are for it. It returns an error only for the first.
func (p *port) sendTrains(s *socket) unix.Errno {
	o, n := &p.out, 0
	for ; n < maxSent && o.next+n < len(o.trains) && o.trains[o.next+n].socket == s; n++ {
		t := &o.trains[o.next+n]
		o.messages.set(n, s, &t.envelope, o.buffer[t.start:t.end], t.size)
	}
	n, errno := o.messages.send(s, n)
	o.next += n
	p.count(sentTrains, n)
	return errno
}

// breakUp follows the refusal of a train. If its first packet passes alone, trains were the trouble.
func (p *port) breakUp(t *train) {
	switch errno := p.sendSingle(t); errno {
	case 0:
		t.sent = 1
		if t.peer.takesTrains(p.now) {
			p.fallBack(t.peer, trainsRefused, t.dst)
		}
	case unix.EAGAIN:
		p.out.blocked = true
	default:
		t.sent = 1
		p.countUnsent(errno, t, 1)
	}
}

// sendRest sends the next packet of a train that has been broken up.
func (p *port) sendRest(t *train) {
	errno := p.sendSingle(t)
	if errno == unix.EAGAIN {
		p.out.blocked = true
		return
	}
	if errno != 0 {
		p.countUnsent(errno, t, 1)
	}
	t.sent++
	if t.sent == t.count {
		p.out.next++
	}
}

// sendSingle sends the next packet of a train by itself, and so with the ID 0.
func (p *port) sendSingle(t *train) unix.Errno {
	packet := p.out.packet(t, t.sent)
	if t.src.Is4() {
		renumber := icrc.For(len(packet)).ID(uint16(t.sent))
		icrc.Add(packet, renumber)
		defer icrc.Add(packet, renumber) // It may have to be offered again.
	}
	p.out.messages.set(0, t.socket, &t.envelope, packet, len(packet))
	_, errno := p.out.messages.send(t.socket, 1)
	return errno
}

func (p *port) fallBack(to *peer, why cause, address netip.Addr) {
	to.singleUntil.Store(int64(p.now.Add(singleTime)))
	p.count(fallbacks, 1)
	p.link.warn(why, address)
}

func (p *port) countUnsent(errno unix.Errno, t *train, packets int) {
	switch errno {
	case unix.EPERM:
		p.count(dropFirewalled, packets)
		p.link.warn(firewalled, t.dst)
	case unix.EMSGSIZE:
		p.count(dropTooBig, packets)
		p.link.warn(tooBig, t.dst)
	default:
		p.count(dropUnsent, packets)
	}
}
