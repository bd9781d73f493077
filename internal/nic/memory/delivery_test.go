package memory

import (
	"math/rand/v2"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

// A client is this process, with one region and a delivery log that holds a message for its first bytes.
type client struct {
	*View
	key    ib.Key
	memory []byte
	log    abi.DeliveryLog
}

func newClient(t *testing.T) *client {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	fd, err := unix.Open("/proc/self/mem", unix.O_RDWR|unix.O_CLOEXEC, 0)
	must(err)
	p, err := NewProcess(fd)
	must(err)
	mapping, table, domain, pinner := make([]byte, abi.DeliveryMemorySize), NewTable(rand.Uint32), &Domain{}, &runtime.Pinner{}
	c := &client{View: table.NewCopier(0, 1).NewView(domain), memory: make([]byte, 4096), log: abi.DeliveryLogIn(mapping)}
	pinner.Pin(&c.memory[0])
	t.Cleanup(func() { p.Close(); pinner.Unpin() })
	p.UseDeliveries(mapping)
	_, c.key, err = table.Register(Spec{
		Backing: Backing{Process: p}, Domain: domain, Addr: abi.AddressOf(c.memory), Length: 4096, Access: ib.AccessLocalWrite,
	})
	must(err)
	if c.Place([]wire.Packet{{Opcode: wire.SendOnly, Payload: []byte("message")}}, c.key, 0, ib.AccessLocalWrite) != 1 || c.memory[0] != 0 {
		t.Fatal("the message is not in the log")
	}
	return c
}

func (c *client) store(text string, at uint64) bool {
	return c.Store([]byte(text), c.key, at, ib.AccessLocalWrite, false)
}

func TestAClientThatStopsWhileDeliveringHoldsUpOnlyThoseBytes(t *testing.T) {
	c := newClient(t)
	c.log.Head.Store(abi.ClientDelivers)
	if !c.store("beside", 7) {
		t.Error("other bytes cannot be written")
	}
	if c.store("over", 6) {
		t.Error("bytes are written that the client may yet overwrite")
	}
	c.log.Head.Store(0)
	if !c.store("!", 6) || string(c.memory[:13]) != "messag!beside" {
		t.Errorf("the memory holds %q", c.memory[:13])
	}
}

func TestAnOverwrittenLogDoesNotHangTheDevice(t *testing.T) {
	for name, spoil := range map[string]func(*client){
		"head beyond the tail": func(c *client) { c.log.Head.Store(1 << 40) },
		"the device's bit":     func(c *client) { c.log.Head.Store(abi.DeviceDelivers) },
		"an empty record":      func(c *client) { c.log.Put(0, abi.Delivery{}) },
		"a long record":        func(c *client) { c.log.Put(0, abi.Delivery{Length: abi.MaxDelivery + 1}) },
		"a wild address":       func(c *client) { c.log.Put(0, abi.Delivery{Addr: 1 << 63, Length: 7}) },
	} {
		c := newClient(t)
		spoil(c)
		if !c.store("far", 100) || string(c.memory[100:103]) != "far" {
			t.Errorf("%s: other bytes cannot be written", name)
		}
	}
}
