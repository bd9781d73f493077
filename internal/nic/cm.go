package nic

// managementQPN is where connection management datagrams arrive. It belongs to worker 0.
const managementQPN = 1

// A manager is the device's end of QP 1. No service listens there yet, so it drops what arrives.
type manager struct{ dev *Device }

func newManager(d *Device) *manager { return &manager{d} }

// run ends with the device.
func (m *manager) run() { <-m.dev.ctx.Done() }

// receive takes the packet that a worker is holding.
func (m *manager) receive(w *worker) { w.counters[dropNoQP]++ }

func (m *manager) counters(func(name string, value uint64)) {}
