package main

import (
	"cmp"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/netlab"
)

const (
	bthSize, icrcSize = 12, 4
	roceUDPPort       = 4791
	maxTrain          = 64
	maxTrainBytes     = 65507
	// trainsInFlight fit a socket buffer of Linux's default size.
	trainsInFlight = 4
	// regionSize is that of the memory which the payloads come from and go to.
	regionSize = 1 << 20
)

// A udpEnd sends and receives trains on a plain UDP socket, with one copy of each payload.
type udpEnd struct {
	fd             int
	peer           unix.SockaddrInet4
	payload        int
	buffer, region []byte
	offset         int
}

func runUDP(measure measurement, payload int, w netlab.Wire, d time.Duration) (result, error) {
	var lab netlab.Lab
	defer lab.Close()
	a, b, err := lab.Pair(w)
	if err != nil {
		return result{}, err
	}
	var ends [2]udpEnd
	for i, h := range []*netlab.Host{a, b} {
		e := &ends[i]
		if err := h.Do(func() error { return e.open([]netip.Addr{b.IPv4, a.IPv4}[i], payload) }); err != nil {
			return result{}, err
		}
		defer unix.Close(e.fd)
	}
	train := min(maxTrain, maxTrainBytes/ends[0].packetSize())
	return measure(pair{&ends[0], &ends[1], train, trainsInFlight * train, false}, payload, d)
}

func (e *udpEnd) packetSize() int { return bthSize + e.payload + icrcSize }

func (e *udpEnd) open(peer netip.Addr, payload int) (err error) {
	e.peer, e.payload = unix.SockaddrInet4{Addr: peer.As4(), Port: roceUDPPort}, payload
	e.buffer, e.region = make([]byte, 1<<16), make([]byte, regionSize)
	e.fd, err = unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return cmp.Or(err,
		unix.SetsockoptInt(e.fd, unix.IPPROTO_UDP, unix.UDP_SEGMENT, e.packetSize()),
		unix.SetsockoptInt(e.fd, unix.IPPROTO_UDP, unix.UDP_GRO, 1),
		unix.SetsockoptInt(e.fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO),
		unix.SetsockoptInt(e.fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 1<<20), // Any loss would void the figure.
		unix.Bind(e.fd, &unix.SockaddrInet4{Port: roceUDPPort}))
}

// next returns where in the region the next payload is.
func (e *udpEnd) next() []byte {
	if e.offset+e.payload > len(e.region) {
		e.offset = 0
	}
	e.offset += e.payload
	return e.region[e.offset-e.payload : e.offset]
}

func (e *udpEnd) send(packets, _ int) error {
	for i := range packets {
		copy(e.buffer[i*e.packetSize()+bthSize:], e.next())
	}
	for {
		if err := unix.Sendto(e.fd, e.buffer[:packets*e.packetSize()], 0, &e.peer); !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
}

func (e *udpEnd) receive() (packets int) {
	n, _ := unix.Read(e.fd, e.buffer) // It is -1 if nothing has come.
	for ; packets < n/e.packetSize(); packets++ {
		copy(e.next(), e.buffer[packets*e.packetSize()+bthSize:])
	}
	return packets
}
