package rdmanet

import (
	"context"
	"net/netip"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/verbs"
)

// DialWithBuffer announces any size of buffer. A peer that cannot share a QP says 0.
func DialWithBuffer(ctx context.Context, dev *verbs.Device, address string, size int) (*Conn, error) {
	return sessions.dial(ctx, route{place: place{device: dev}, settings: settings{userTimeout: defaultUserTimeout, buffer: size}, dest: netip.MustParseAddrPort(address)})
}

// QP returns the one that carries the connection.
func (c *Conn) QP() *verbs.QP { return c.session.link.qp }

// Ended is closed when that has been closed.
func (c *Conn) Ended() <-chan struct{} { return c.session.done }

// RingMemory returns how many bytes of this end's rings are in memory.
func (c *Conn) RingMemory(t testing.TB) (bytes int) {
	for _, r := range []ring{c.session.link.in, c.session.link.out} {
		pages := make([]byte, len(r)/os.Getpagesize())
		if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&r[0])), uintptr(len(r)), uintptr(unsafe.Pointer(&pages[0]))); errno != 0 {
			t.Fatal(errno)
		}
		for _, p := range pages {
			bytes += int(p&1) * os.Getpagesize()
		}
	}
	return bytes
}

// Forge sends a header on the connection, whatever the rules say.
func (c *Conn) Forge(kind uint8, value int) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	c.session.tell(header{c.id, frameKind(kind), value})
	c.session.push()
}

// Blocked reports whether a Read or a Write waits.
func (c *Conn) Blocked() bool {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	return c.blocked > 0
}
