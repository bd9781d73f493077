// Package doctor checks whether rxed can run well on a host, and changes nothing.
package doctor

import (
	"fmt"
	"slices"

	"github.com/rxed/rxed/internal/kernel"
	"github.com/rxed/rxed/internal/link"
	"github.com/rxed/rxed/internal/netif"
	"github.com/rxed/rxed/internal/report"
	"github.com/rxed/rxed/internal/survey"
)

// A Status is the outcome of a check.
type Status string

// The outcomes.
const (
	OK   Status = "ok"
	Warn Status = "warn" // rxed runs, but less well than it could.
	Fail Status = "fail"
)

// A Finding is what one check has found. Unless it is OK, it has a remedy.
type Finding struct {
	Check     string `json:"check"`
	Interface string `json:"interface,omitempty"`
	Status    Status `json:"status"`
	Detail    string `json:"detail"`
	Remedy    string `json:"remedy,omitempty"`
}

func (s Status) because(format string, args ...any) Finding {
	return Finding{Status: s, Detail: fmt.Sprintf(format, args...)}
}

func (s Status) of(o *survey.Obstacle) Finding {
	return Finding{Status: s, Detail: o.Cause, Remedy: o.Remedy}
}

func (f Finding) remedy(format string, args ...any) Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}

type examination struct {
	host     *netif.Host
	devices  []report.Device              // Those of the running daemon.
	counters map[string]map[string]uint64 // Of each of them.
	findings []Finding
}

func (e *examination) add(iface, check string, f Finding) {
	f.Interface, f.Check = iface, check
	e.findings = append(e.findings, f)
}

// Examine checks the host, the daemon at a socket, and some interfaces. With none named, it takes
// those of the daemon, or else all Ethernet interfaces that are up.
func Examine(socket string, interfaces []string) (findings []Finding, err error) {
	var e examination
	if e.host, err = netif.Open(0); err != nil {
		return nil, err
	}
	defer e.host.Close()

	e.add("", "kernel", checkKernel(kernel.Running(), probeAFXDP()))
	e.add("", "daemon", e.checkDaemon(socket))
	if len(interfaces) == 0 {
		if interfaces, err = e.candidates(); err != nil {
			return nil, err
		}
	}
	e.add("", "privileges", e.checkPrivileges(interfaces))
	e.add("", "buffers", checkBuffers())
	e.add("", "rdma_rxe", checkSoftRoCE(softRoCEModule))
	if len(interfaces) == 0 {
		e.add("", "interface", Warn.because("no Ethernet interface is up").remedy("bring one up (ip link set NAME up), or use rxed --loopback"))
	}
	for _, name := range interfaces {
		if err := e.examineInterface(name); err != nil {
			return nil, fmt.Errorf("interface %q: %w", name, err)
		}
	}
	return e.findings, nil
}

func (e *examination) candidates() (names []string, err error) {
	for _, d := range e.devices {
		if d.Interface != "" {
			names = append(names, d.Interface)
		}
	}
	if len(names) > 0 {
		return names, nil
	}
	all, err := e.host.Interfaces()
	for _, i := range all {
		if i.Ethernet && i.Enabled {
			names = append(names, i.Name)
		}
	}
	return names, err
}

// deviceOn returns the running daemon's device on an interface, or the zero value.
func (e *examination) deviceOn(name string) report.Device {
	if i := slices.IndexFunc(e.devices, func(d report.Device) bool { return d.Interface == name }); i >= 0 {
		return e.devices[i]
	}
	return report.Device{}
}

// linkOf returns the kind of link that the running daemon has on an interface, or "".
func (e *examination) linkOf(iface netif.Interface) link.Kind {
	switch d := e.deviceOn(iface.Name); {
	case d.Name == "":
	case link.Kind(d.Link) == link.UDP:
		return link.UDP
	case iface.XDP:
		return link.XDP
	}
	return ""
}

// serves reports whether the running daemon has an interface.
func (e *examination) serves(name string) bool { return e.deviceOn(name).Name != "" }
