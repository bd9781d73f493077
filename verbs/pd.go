package verbs

import "github.com/rxed/rxed/internal/abi"

// A PD is a protection domain: its QPs reach its memory regions and no others.
type PD struct{ ref }

// AllocPD makes a protection domain.
func (d *Device) AllocPD() (*PD, error) {
	reply, err := abi.AllocPD.Do(d.conn, abi.Empty{})
	if err != nil {
		return nil, d.wrap("allocate PD", err)
	}
	return adopt(d, reply.Handle, &PD{ref{dev: d, handle: reply.Handle}})
}

// Close frees the domain.
func (pd *PD) Close() error { return pd.destroy("close PD") }
