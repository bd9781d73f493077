package cm

import "github.com/rxed/rxed/transport/ib"

// IsLargeREQ reports whether a datagram asks for a connection with a path MTU that needs jumbo frames.
func (mad *MAD) IsLargeREQ() bool {
	msg, ok := decode(mad)
	return ok && msg.kind == kindREQ && msg.mtu() > 1024
}

// IsDREQ reports whether a datagram asks to end a connection.
func (mad *MAD) IsDREQ() bool {
	msg, ok := decode(mad)
	return ok && msg.kind == kindDREQ
}

// EndedByPeer returns the local QP whose connection a DREQ that has arrived would end, or 0.
func (m *Manager) EndedByPeer(path Path, dreq *MAD) ib.QPN {
	msg, _ := decode(dreq)
	if id := m.find(path, &msg); id != nil && id.localQPN == msg.qpn {
		return id.localQPN
	}
	return 0
}

// EndedHere returns the local QP whose connection a DREQ that is being sent ends, or 0.
func (m *Manager) EndedHere(dreq *MAD) ib.QPN {
	msg, _ := decode(dreq)
	if id := m.byLocal[msg.localID]; id != nil {
		return id.localQPN
	}
	return 0
}
