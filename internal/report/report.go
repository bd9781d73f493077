// Package report defines the listings that the daemon gives to rxe. Their JSON is what
// rxe prints with --json, so a field never changes its name or meaning.
package report

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/netip"
	"os"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
)

// A Device describes a device and its port.
type Device struct {
	Name      string `json:"name"`
	Interface string `json:"interface"`
	Link      string `json:"link"` // "xdp", "udp" or "loopback".
	Mode      string `json:"mode"`
	GUID      string `json:"guid"`
	Up        bool   `json:"up"`
	MTU       ib.MTU `json:"mtu"`
	Workers   int    `json:"workers"`
	GIDs      []GID  `json:"gids"`
	// Allow is the networks that packets may come from. Empty allows all.
	Allow   []netip.Prefix `json:"allow,omitempty"`
	Version string         `json:"version"` // Of the program that runs the device.
}

// A GID is a used slot of the GID table.
type GID struct {
	Index   int        `json:"index"`
	Address netip.Addr `json:"address"`
	VLAN    uint16     `json:"vlan,omitempty"`
}

// A QP describes a queue pair.
type QP struct {
	Device    string     `json:"device"`
	QPN       ib.QPN     `json:"qpn"`
	Type      string     `json:"type"`
	State     string     `json:"state"`
	PID       int        `json:"pid"`
	Worker    int        `json:"worker"`
	Peer      netip.Addr `json:"peer,omitzero"`
	PeerQPN   ib.QPN     `json:"peer_qpn,omitempty"`
	MTU       ib.MTU     `json:"mtu,omitempty"`
	SendPSN   ib.PSN     `json:"send_psn"`
	RecvPSN   ib.PSN     `json:"recv_psn"`
	MSN       ib.MSN     `json:"msn"`
	Resent    uint64     `json:"resent_pkts"`
	Traffic              // Whole frames.
	LastError string     `json:"last_error,omitempty"`
	Memory    string     `json:"memory,omitempty"` // How registered memory is reached: process_vm or proc_mem.
}

// Traffic counts frames and their bytes.
type Traffic struct {
	SentPackets     uint64 `json:"sent_pkts"`
	SentBytes       uint64 `json:"sent_bytes"`
	ReceivedPackets uint64 `json:"rcvd_pkts"`
	ReceivedBytes   uint64 `json:"rcvd_bytes"`
}

// Stats holds the counters of a device, which only grow, and how many objects it has now.
type Stats struct {
	Device         string            `json:"device"`
	Counters       map[string]uint64 `json:"counters"`
	MessagesPerACK float64           `json:"messages_per_ack"`
	Objects        map[string]int64  `json:"objects"`
}

// Devices lists the daemon's devices.
func Devices(c *abi.Conn) ([]Device, error) { return fetch[Device](c, abi.ReportDevices) }

// QPs lists the queue pairs of all devices.
func QPs(c *abi.Conn) ([]QP, error) { return fetch[QP](c, abi.ReportQPs) }

// AllStats lists the counters of all devices.
func AllStats(c *abi.Conn) ([]Stats, error) { return fetch[Stats](c, abi.ReportStats) }

// A Row is an element of a listing.
type Row interface{ Device | QP | Stats }

func fetch[T Row](c *abi.Conn, kind abi.ReportKind) (rows []T, err error) {
	_, fds, err := abi.Report.Exchange(c, abi.ReportRequest{Kind: kind})
	if err != nil {
		return nil, fmt.Errorf("ask for a listing: %w", err)
	}
	file := os.NewFile(uintptr(fds[0]), "listing")
	defer file.Close()
	if err := json.NewDecoder(io.NewSectionReader(file, 0, math.MaxInt64)).Decode(&rows); err != nil {
		return nil, fmt.Errorf("read a listing: %w", err)
	}
	return rows, nil
}
