// Package inspect is the client of the calls that watch a device and interfere with it.
package inspect

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/transport/ib"
)

// A Device is an open device.
type Device struct {
	Name string
	conn *abi.Conn
}

// Open opens a device by its name or its interface's, or with "" the first.
func Open(socket, name string) (*Device, error) {
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return nil, err
	}
	d := &Device{conn: conn}
	if err := d.open(name); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) open(name string) error {
	all, err := report.Devices(d.conn)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(all, func(row report.Device) bool { return name == "" || row.Name == name || row.Interface == name })
	if i < 0 {
		return fmt.Errorf("rxed has no device %q; see rxe devices", name)
	}
	d.Name = all[i].Name
	_, err = abi.Open.Do(d.conn, abi.DeviceRequest{Index: uint32(i)})
	return err
}

// Close ends any capture. Faults stay.
func (d *Device) Close() error { return d.conn.Close() }

// SetFaults replaces the device's faults.
func (d *Device) SetFaults(f abi.Faults) error {
	_, err := abi.SetFaults.Do(d.conn, f)
	return err
}

// Faults returns the device's faults.
func (d *Device) Faults() (abi.Faults, error) { return abi.QueryFaults.Do(d.conn, abi.Empty{}) }

// SetPeerFaults replaces the faults of the frames from one address.
func (d *Device) SetPeerFaults(peer netip.Addr, f abi.Faults) error {
	_, err := abi.SetPeerFaults.Do(d.conn, abi.PeerFaults{Peer: abi.GIDOf(peer), Faults: f})
	return err
}

// PeerFaults returns the peers that have faults of their own.
func (d *Device) PeerFaults() (all []abi.PeerFaults, err error) {
	for cursor := (abi.PeerCursor{}); ; {
		next, err := abi.QueryPeerFaults.Do(d.conn, cursor)
		switch {
		case errors.Is(err, syscall.EOPNOTSUPP): // An older rxed, which can have none.
			return nil, nil
		case err != nil || next.Faults.None():
			return all, err
		}
		all, cursor.After = append(all, next), next.Peer
	}
}

// FailQP moves a QP to the error state, as a fault of the hardware would.
func (d *Device) FailQP(n ib.QPN) error {
	_, err := abi.FailQP.Do(d.conn, abi.FailRequest{QPN: n})
	return err
}
