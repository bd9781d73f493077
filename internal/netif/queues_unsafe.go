package netif

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// channels is struct ethtool_channels.
type channels struct {
	command                        uint32
	_                              [4]uint32 // The maximums.
	receive, transmit, _, combined uint32
}

// ethtoolRequest is struct ifreq with a pointer in its union.
type ethtoolRequest struct {
	name [unix.IFNAMSIZ]byte
	data *channels
	_    [16]byte
}

// Queues returns how many queues an interface uses. If its driver does not tell, these are the
// numbers that it has room for. No netlink event of a [Host] announces a change.
func (h *Host) Queues(i Interface) (receive, transmit int) {
	c := channels{command: unix.ETHTOOL_GCHANNELS}
	request := ethtoolRequest{data: &c}
	copy(request.name[:unix.IFNAMSIZ-1], i.Name)
	// Any socket takes this request, and answers for its own namespace.
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(h.raw.Socket.GetFd()), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	receive, transmit = int(c.receive+c.combined), int(c.transmit+c.combined)
	if errno != 0 || receive == 0 || transmit == 0 {
		return max(i.receiveQueues, 1), max(i.transmitQueues, 1)
	}
	return receive, transmit
}
