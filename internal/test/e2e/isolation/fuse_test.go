package isolation

import (
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/test/rig"
	"github.com/rxed/rxed/internal/test/testhost"
)

// The requests of fuse(4) that mapping a file takes.
const (
	fuseGetAttr = 3
	fuseOpen    = 14
	fuseRead    = 15
	fuseInit    = 26
)

type fuseRequest struct {
	Size, Opcode uint32
	Unique       uint64
}

type fuseReply struct {
	Size   uint32
	Error  int32
	Unique uint64
}

// A hungFile is a FUSE file system of one empty page, which answers no read until it is released. It
// is mounted nowhere.
type hungFile struct {
	mount   *os.File
	asked   atomic.Bool // A read is waiting.
	release func()
}

func newHungFile(t *testing.T) *hungFile {
	t.Helper()
	testhost.NeedRoot(t)
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		testhost.Skip(t, "needs /dev/fuse: %v", err)
	}
	config := rig.Must(unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC))(t)
	defer abi.CloseAll(config)
	for key, value := range map[string]string{"fd": fmt.Sprint(fd), "rootmode": "100000", "user_id": "0", "group_id": fmt.Sprint(os.Getgid())} {
		rig.Check(t, unix.FsconfigSetString(config, key, value))
	}
	rig.Check(t, unix.FsconfigSetFlag(config, "allow_other"))
	rig.Check(t, unix.FsconfigCreate(config))
	mount := rig.Must(unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0))(t)
	device, released := os.NewFile(uintptr(fd), "fuse"), make(chan struct{})
	f := &hungFile{mount: os.NewFile(uintptr(mount), "mount"), release: sync.OnceFunc(func() { close(released) })}
	go f.serve(device, released)
	t.Cleanup(func() { f.release(); _, _ = device.Close(), f.mount.Close() })
	return f
}

func (f *hungFile) serve(device *os.File, released <-chan struct{}) {
	order, buffer := binary.NativeEndian, make([]byte, 64<<10)
	for {
		if _, err := device.Read(buffer); err != nil {
			return
		}
		request := abi.Decode[fuseRequest](buffer[:16])
		reply, body := fuseReply{Unique: request.Unique}, []byte(nil)
		switch request.Opcode {
		case fuseInit:
			body = make([]byte, 24)
			order.PutUint32(body, 7) // The protocol's version is 7.22.
			order.PutUint32(body[4:], 22)
		case fuseGetAttr:
			body = make([]byte, 104)
			order.PutUint64(body[24:], uint64(os.Getpagesize()))
			order.PutUint32(body[76:], unix.S_IFREG|0o600)
		case fuseOpen:
			body = make([]byte, 16)
		case fuseRead:
			f.asked.Store(true)
			<-released
			body = make([]byte, os.Getpagesize())
		default:
			reply.Error = -int32(unix.ENOSYS)
		}
		reply.Size = uint32(binary.Size(reply) + len(body))
		_, _ = device.Write(append(abi.Encode(reply), body...)) // It fails for a request that takes no reply.
	}
}

// mapperVariable makes the test binary map the file that it inherits, and wait to be ended.
const mapperVariable = "RXED_TEST_MAPPER"

func beMapper() {
	fd, err := unix.Open("/proc/self/fd/3", unix.O_RDWR, 0)
	if err != nil {
		panic(err)
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		panic(err)
	}
	page, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE)
	if err != nil {
		panic(err)
	}
	healthy, err := unix.Mmap(-1, 0, len(page), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		panic(err)
	}
	fmt.Println("mapped at", abi.AddressOf(page), abi.AddressOf(healthy))
	time.Sleep(time.Hour)
}

// mapElsewhere returns the memory of a process that has mapped the file, and the addresses there of the file
// and of a healthy page. That cannot be this process: while a fault lasts, no mapping of its process can change.
func (f *hungFile) mapElsewhere(t *testing.T) (memory *os.File, hung, healthy uint64) {
	t.Helper()
	cmd := exec.Command(rig.Must(os.Executable())(t))
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), mapperVariable+"=1"), []*os.File{f.mount}
	p := testhost.Local.StartCmd(t, cmd)
	rig.Must(fmt.Sscan(p.WaitFor(t, `mapped at (\d+ \d+)`)[1], &hung, &healthy))(t)
	memory = rig.Must(os.OpenFile(fmt.Sprintf("/proc/%d/mem", p.PID()), os.O_RDWR, 0))(t)
	t.Cleanup(func() { f.release(); _ = memory.Close() })
	return memory, hung, healthy
}
