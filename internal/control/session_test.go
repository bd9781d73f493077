package control_test

import (
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
)

func TestCallsOutOfOrderAreRefused(t *testing.T) {
	d := rig.Loopback(t, 1)
	conn := abi.NewConn(rig.Must(net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: d.Socket}))(t))
	defer conn.Close()
	rig.Refused(t, rig.Err(abi.Open.Do(conn, abi.DeviceRequest{})), unix.EPROTO, "hello")
	rig.Refused(t, rig.Err(abi.Hello.Do(conn, abi.HelloRequest{Version: abi.Version + 1})), unix.EPROTONOSUPPORT, "upgrade")
	rig.Must(abi.Hello.Do(conn, abi.HelloRequest{Version: abi.Version}))(t)
	rig.Refused(t, rig.Err(abi.Call[abi.Empty, abi.Empty]{Code: 9999}.Do(conn, abi.Empty{})), unix.EOPNOTSUPP, "upgrade")
	rig.Refused(t, rig.Err(abi.AllocPD.Do(conn, abi.Empty{})), unix.ENODEV, "open")
	rig.Refused(t, rig.Err(abi.Open.Do(conn, abi.DeviceRequest{Index: 1})), unix.ENODEV, "rxe devices")
	rig.Must(abi.Open.Do(conn, abi.DeviceRequest{}))(t)
	rig.Refused(t, rig.Err(abi.Open.Do(conn, abi.DeviceRequest{})), unix.EBUSY)
	rig.Must(abi.AllocPD.Do(conn, abi.Empty{}))(t)
}

// openBare returns a control connection with an open device, and a protection domain on it.
func openBare(t *testing.T, d rig.Daemon) (*abi.Conn, abi.Handle) {
	t.Helper()
	conn := d.Dial(t)
	t.Cleanup(func() { rig.Check(t, conn.Close()) })
	rig.Must(abi.Open.Do(conn, abi.DeviceRequest{}))(t)
	return conn, rig.Must(abi.AllocPD.Do(conn, abi.Empty{}))(t).Handle
}

func TestAHandleBelongsToOneConnectionAndKind(t *testing.T) {
	d := rig.Loopback(t, 1)
	owner, pd := openBare(t, d)
	other, _ := openBare(t, d)
	cq := rig.Must(abi.CreateCQ.Do(owner, abi.CQRequest{Depth: 1}))(t).Handle
	rig.Refused(t, rig.Err(abi.Destroy.Do(other, abi.Object{Handle: cq})), unix.EINVAL)
	rig.Refused(t, rig.Err(abi.ResizeCQ.Do(owner, abi.ResizeRequest{Handle: pd, Depth: 1})), unix.EINVAL, "CQ")
	rig.Must(abi.Destroy.Do(owner, abi.Object{Handle: cq}))(t)
	rig.Refused(t, rig.Err(abi.Destroy.Do(owner, abi.Object{Handle: cq})), unix.EINVAL)
}

func TestOnlyMemoryThatCannotFaultIsAccepted(t *testing.T) {
	const size = 4096
	conn, pd := openBare(t, rig.Loopback(t, 1))
	register := func(addr, length uint64, fds ...int) error {
		return rig.Err(abi.RegisterMR.Do(conn, abi.MRRequest{PD: pd, Addr: addr, Length: length}, fds...))
	}
	fd := rig.Must(unix.MemfdCreate("test", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))(t)
	defer abi.CloseAll(fd)
	rig.Check(t, unix.Ftruncate(fd, size))
	rig.Refused(t, register(0, size, fd), unix.EINVAL, "F_SEAL_SHRINK")
	rig.Must(unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK))(t)
	rig.Refused(t, register(1, size, fd), unix.EINVAL, "past the end")
	rig.Refused(t, register(1<<64-1, 2, fd), unix.EINVAL, "past the end")
	rig.Check(t, register(0, size, fd))

	rig.Refused(t, register(0, size), unix.EINVAL, "/proc/self/mem")
	impostor := rig.Must(os.Create(t.TempDir() + "/mem"))(t)
	defer impostor.Close()
	rig.Refused(t, rig.Err(abi.AttachMemory.Do(conn, abi.Empty{}, int(impostor.Fd()))), unix.EINVAL, "/proc/self/mem")
}
