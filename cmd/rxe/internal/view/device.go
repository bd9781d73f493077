package view

import (
	"cmp"
	"fmt"
	"net"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/report"
)

// A device is what the daemon says of one at a moment.
type device struct {
	abi.DeviceReply
	index      uint32
	stats      report.Stats
	interfaces map[uint32]string // The names of this host's, by index.
}

func fetchDevices(socket string) ([]device, error) {
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	stats, err := report.AllStats(conn)
	if err != nil {
		return nil, err
	}
	interfaces := map[uint32]string{}
	all, _ := net.Interfaces() // A sandbox may forbid it. Each GID is then taken to be of the device's own.
	for _, i := range all {
		interfaces[uint32(i.Index)] = i.Name
	}
	devices := make([]device, len(stats))
	for i := range devices {
		d := &devices[i]
		d.index, d.stats, d.interfaces = uint32(i), stats[i], interfaces
		if d.DeviceReply, err = abi.QueryDevice.Do(conn, abi.DeviceRequest{Index: d.index}); err != nil {
			return nil, fmt.Errorf("list devices: %w", err)
		}
	}
	return devices, nil
}

func (d *device) parent() string { return cmp.Or(d.Interface.String(), "lo") }

func firmware() string { return fmt.Sprint(abi.Version, ".0.0") }

// A state is a port's logical or physical one, by InfiniBand's number and by sysfs's name.
type state struct {
	number uint8
	name   string
}

func (s state) String() string { return fmt.Sprintf("%d: %s", s.number, s.name) }

func (d *device) states() (logical, physical state) {
	if d.Up {
		return state{4, "ACTIVE"}, state{5, "LinkUp"}
	}
	return state{1, "DOWN"}, state{3, "Disabled"}
}

// counters lists those of Soft-RoCE in its order, each with rxed's name for it if that differs.
// rxed never puts off the handling of an ACK, so it has nothing to count as ack_deferred.
var counters = []counter{
	{name: "sent_pkts"}, {name: "rcvd_pkts"}, {name: "duplicate_request"}, {name: "out_of_seq_request"},
	{name: "rcvd_rnr_err"}, {name: "send_rnr_err"}, {name: "rcvd_seq_err"}, {name: "ack_deferred"},
	{name: "retry_exceeded_err"}, {name: "retry_rnr_exceeded_err"}, {"completer_retry_err", "local_ack_timeout_err"},
	{"send_err", "drop_send_queue_full"}, {name: "link_downed"}, {"rdma_sends", "sent_messages"}, {"rdma_recvs", "rcvd_messages"},
}

type counter struct{ name, ours string }

func (d *device) count(c counter) uint64 { return d.stats.Counters[cmp.Or(c.ours, c.name)] }
