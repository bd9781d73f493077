package verbs

import (
	"os"
	"runtime"

	"github.com/rxed/rxed/internal/abi"
)

// An XRCD is an XRC domain: a set of targets and the SRQs that they deliver to, which may belong
// to several processes.
type XRCD struct{ ref }

// OpenXRCD opens the domain that a file stands for, making it if need be. Processes that pass the
// same file share it. With a nil file the domain is private.
func (d *Device) OpenXRCD(file *os.File) (*XRCD, error) {
	var fds []int
	if file != nil {
		fds = append(fds, int(file.Fd()))
	}
	reply, err := abi.OpenXRCD.Do(d.conn, abi.XRCDRequest{Create: true}, fds...)
	runtime.KeepAlive(file)
	if err != nil {
		return nil, d.wrap("open XRC domain", err)
	}
	return adopt(d, reply.Handle, &XRCD{ref{dev: d, handle: reply.Handle}})
}

// CreateQP makes an XRC target in INIT. It has no queues: each request names an SRQ of the domain,
// and its keys are checked against that SRQ's protection domain.
func (x *XRCD) CreateQP() (*QP, error) {
	return x.dev.createQP(abi.QPRequest{Type: XRCTarget, XRCD: x.handle}, QPConfig{Type: XRCTarget})
}

// OpenQP opens a target that another process has made in the domain. A target lives until all
// have closed it, and they all get its events.
func (x *XRCD) OpenQP(n QPN) (*QP, error) {
	reply, err := abi.OpenQP.Do(x.dev.conn, abi.OpenQPRequest{XRCD: x.handle, QPN: n})
	if err != nil {
		return nil, x.dev.wrap("open XRC target", err)
	}
	return adopt(x.dev, reply.Handle, &QP{ref: ref{dev: x.dev, handle: reply.Handle}, number: n, config: QPConfig{Type: XRCTarget}})
}

// Close ends this process's use of the domain.
func (x *XRCD) Close() error { return x.destroy("close XRC domain") }
