package cm

import (
	"math/rand/v2"
	"net/netip"

	"github.com/rxed/rxed/transport"
	"github.com/rxed/rxed/transport/ib"
)

// A Path holds the two GIDs that datagrams travel between.
type Path struct{ Local, Remote netip.Addr }

// A Host is the device that a manager runs on.
type Host interface {
	// Send sends a datagram, or loses it. The manager never changes the datagram afterwards.
	Send(Path, *MAD)
	// IsLocal reports whether an address is the device's own.
	IsLocal(netip.Addr) bool
	// MTU returns the largest path MTU that the link and the route carry.
	MTU(Path) ib.MTU
}

// maxOrphans bounds the IDs that are closed but still talk to their peers or wait for duplicates.
const maxOrphans = 1 << 15

// A Manager holds the IDs of one device.
type Manager struct {
	host   Host
	guid   uint64
	random *rand.Rand

	ports    map[port][]*ID
	byLocal  map[commID]*ID // Every ID that a message may be for.
	byRemote map[remoteID]*ID
	byQP     map[remoteQP]*ID // Only while the connection lives.
	timers   timerHeap
	orphans  int

	counters [numCounters]uint64
}

// A remoteID is how a peer names its end.
type remoteID struct {
	peer netip.Addr
	id   commID
	sidr bool
}

// A remoteQP names a peer's QP, which can be in one connection only.
type remoteQP struct {
	peer netip.Addr
	guid uint64
	qpn  ib.QPN
}

// New returns a manager. IDs, PSNs and ports come from random, which must differ from run to run
// so that peers do not mistake a new connection for an old one.
func New(host Host, guid uint64, random rand.Source) *Manager {
	return &Manager{
		host: host, guid: guid, random: rand.New(random), ports: map[port][]*ID{},
		byLocal: map[commID]*ID{}, byRemote: map[remoteID]*ID{}, byQP: map[remoteQP]*ID{},
	}
}

// Handle takes a datagram that has arrived for one of the device's addresses.
func (m *Manager) Handle(now transport.Time, path Path, mad *MAD) {
	msg, ok := decode(mad)
	if !ok {
		m.counters[dropMalformed]++
		return
	}
	switch msg.kind {
	case kindREQ, kindSIDRRequest:
		m.handleRequest(now, path, &msg)
	case kindMRA:
		m.handleMRA(now, path, &msg)
	case kindREJ:
		m.handleREJ(now, path, &msg)
	case kindREP:
		m.handleREP(now, path, &msg)
	case kindRTU:
		m.handleRTU(path, &msg)
	case kindDREQ:
		m.handleDREQ(now, path, &msg)
	case kindDREP:
		m.handleDREP(now, path, &msg)
	case kindSIDRReply:
		m.handleSIDRReply(now, path, &msg)
	}
}

// find returns the ID that a message names, if the message comes from that ID's peer. Until the
// peer has answered, it may call its own end anything.
func (m *Manager) find(path Path, msg *message) *ID {
	id := m.byLocal[msg.remoteID]
	if id == nil || id.typ == ib.UD || id.path != path || id.state != stateREQSent && id.remoteID != msg.localID {
		return nil
	}
	return id
}

// track gives an ID its name on the wire.
func (m *Manager) track(id *ID) {
	for id.localID == 0 || m.byLocal[id.localID] != nil {
		id.localID = commID(m.random.Uint32())
	}
	m.byLocal[id.localID] = id
}

// forget drops all that the manager knows of an ID's connection.
func (m *Manager) forget(id *ID) {
	if m.byLocal[id.localID] != id {
		return
	}
	delete(m.byLocal, id.localID)
	if m.byRemote[id.remoteName()] == id {
		delete(m.byRemote, id.remoteName())
	}
	id.releaseQP()
	id.stopTimer()
	id.last = nil
	if id.closed {
		m.orphans--
	}
}

// Size returns how many ports and connections the manager holds, those in time-wait too.
func (m *Manager) Size() int { return len(m.ports) + len(m.byLocal) }
