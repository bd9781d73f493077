package view

import (
	"encoding/binary"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A command is the type of a message of RDMA netlink, as in <rdma/rdma_netlink.h>.
type command uint16

const (
	nldev command = 5 << 10

	getDevice    = nldev | 1
	getPort      = nldev | 5
	getSystem    = nldev | 6
	getResources = nldev | 9
	getCounters  = nldev | 17
)

// The types of the attributes.
const (
	attrDeviceIndex    = 1
	attrDeviceName     = 2
	attrPortIndex      = 3
	attrFirmware       = 5
	attrNodeGUID       = 6
	attrSystemGUID     = 7
	attrPortState      = 12
	attrPhysicalState  = 13
	attrNodeType       = 14
	attrResources      = 15
	attrResource       = 16
	attrResourceName   = 17
	attrResourceCount  = 18
	attrInterfaceIndex = 50
	attrInterfaceName  = 51
	attrSharedNetns    = 66
	attrProtocol       = 67
	attrCounterOwner   = 75
	attrCounters       = 80
	attrCounter        = 81
	attrCounterName    = 82
	attrCounterValue   = 83
	attrCopyOnFork     = 93
)

const nodeTypeCA = 1

// descriptions has what each command says of a device, beside its index and name.
var descriptions = map[command]func(*device) []byte{
	getDevice: (*device).deviceMessage, getPort: (*device).portMessage,
	getResources: (*device).resourceMessage, getCounters: (*device).counterMessage,
}

// answer returns the replies to one request.
func answer(request []byte, devices []device) (replies [][]byte) {
	if len(request) < unix.NLMSG_HDRLEN {
		return nil
	}
	order := binary.NativeEndian
	asked, flags, sequence := command(order.Uint16(request[4:])), order.Uint16(request[6:]), order.Uint32(request[8:])
	reply := func(kind command, flags uint16, body []byte) {
		header := unix.NlMsghdr{Len: uint32(unix.NLMSG_HDRLEN + len(body)), Type: uint16(kind), Flags: flags, Seq: sequence}
		message, _ := binary.Append(nil, order, header) // It has a fixed size.
		replies = append(replies, append(message, body...))
	}
	bodies, errno := describe(asked, attributesOf(request[unix.NLMSG_HDRLEN:]), devices)
	dump := flags&unix.NLM_F_DUMP != 0 && errno == 0
	var multi uint16
	if dump {
		multi = unix.NLM_F_MULTI
	}
	for _, body := range bodies {
		reply(asked, multi, body)
	}
	status := order.AppendUint32(nil, uint32(-int32(errno)))
	if dump {
		reply(unix.NLMSG_DONE, multi, status)
	} else if errno != 0 || flags&unix.NLM_F_ACK != 0 {
		reply(unix.NLMSG_ERROR, unix.NLM_F_CAPPED, append(status, request[:unix.NLMSG_HDRLEN]...))
	}
	return replies
}

// attributesOf returns a request's attributes of 32 bits, by their types.
func attributesOf(body []byte) map[uint16]uint32 {
	found := map[uint16]uint32{}
	for len(body) >= unix.NLA_HDRLEN {
		length := int(binary.NativeEndian.Uint16(body))
		if length == unix.NLA_HDRLEN+4 && length <= len(body) {
			found[binary.NativeEndian.Uint16(body[2:])] = binary.NativeEndian.Uint32(body[unix.NLA_HDRLEN:])
		}
		body = body[min(len(body), max(unix.NLA_HDRLEN, (length+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1))):]
	}
	return found
}

// describe returns a message's body for the device that a request names, or else for each.
func describe(asked command, attributes map[uint16]uint32, devices []device) (bodies [][]byte, errno syscall.Errno) {
	index, oneDevice := attributes[attrDeviceIndex]
	port, onePort := attributes[attrPortIndex]
	_, ofObjects := attributes[attrCounterOwner]
	switch {
	case asked == unix.NLMSG_NOOP:
		return nil, 0
	case asked == getSystem:
		return [][]byte{slices.Concat(attribute(attrSharedNetns, []byte{1}), attribute(attrCopyOnFork, []byte{1}))}, 0
	case descriptions[asked] == nil || ofObjects:
		return nil, unix.EOPNOTSUPP
	case oneDevice && int64(index) >= int64(len(devices)), onePort && port > 1:
		return nil, unix.EINVAL
	case oneDevice:
		devices = devices[index:][:1]
	}
	for i := range devices {
		d := &devices[i]
		bodies = append(bodies, slices.Concat(word(attrDeviceIndex, d.index), text(attrDeviceName, d.Name.String()), descriptions[asked](d)))
	}
	return bodies, 0
}

func attribute(kind int, parts ...[]byte) []byte {
	return nl.NewRtAttr(kind, slices.Concat(parts...)).Serialize()
}

func word(kind int, value uint32) []byte { return attribute(kind, nl.Uint32Attr(value)) }
func long(kind int, value uint64) []byte { return attribute(kind, nl.Uint64Attr(value)) }
func text(kind int, value string) []byte { return attribute(kind, nl.ZeroTerminated(value)) }

// In this message the port's index is the number of ports.
func (d *device) deviceMessage() []byte {
	return slices.Concat(word(attrPortIndex, 1), text(attrFirmware, firmware()), long(attrNodeGUID, d.GUID), long(attrSystemGUID, d.GUID),
		attribute(attrNodeType, []byte{nodeTypeCA}), text(attrProtocol, "roce"))
}

func (d *device) portMessage() []byte {
	logical, physical := d.states()
	var index uint32
	for i, name := range d.interfaces {
		if name == d.parent() {
			index = i
		}
	}
	return slices.Concat(word(attrPortIndex, 1), attribute(attrPortState, []byte{logical.number}), attribute(attrPhysicalState, []byte{physical.number}),
		word(attrInterfaceIndex, index), text(attrInterfaceName, d.parent()))
}

func (d *device) counterMessage() []byte {
	var list [][]byte
	for _, c := range counters {
		list = append(list, attribute(attrCounter, text(attrCounterName, c.name), long(attrCounterValue, d.count(c))))
	}
	return append(word(attrPortIndex, 1), attribute(attrCounters, list...)...)
}

func (d *device) resourceMessage() []byte {
	var list [][]byte
	for _, c := range []counter{{"pd", "pds"}, {"cq", "cqs"}, {"qp", "qps"}, {"cm_id", "cm_ids"}, {"mr", "mrs"}, {"ctx", "connections"}, {"srq", "srqs"}} {
		list = append(list, attribute(attrResource, text(attrResourceName, c.name), long(attrResourceCount, uint64(d.stats.Objects[c.ours]))))
	}
	return attribute(attrResources, list...)
}
