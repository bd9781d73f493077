package isolation

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/transport/ib"
)

// With the Q_Key of QP 1, a user could send management datagrams to other hosts.
func TestControlledQKeyNeedsPrivilege(t *testing.T) {
	d := loopback(t)
	setKey := func(u user) error {
		c := d.raw(t, u)
		q := c.qp(ib.UD, c.cq(1), 1)
		return rig.Err(abi.ModifyQP.Do(c.Conn, abi.ModifyRequest{QP: q.Handle, Mask: ib.AttrQKey, Attr: abi.QPAttr{QKey: 0x80010000}}))
	}
	rig.Refused(t, setKey(alice), unix.EPERM, "qkey", "top bit")
	rig.Check(t, setKey(0))
}
