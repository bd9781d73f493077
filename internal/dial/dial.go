// Package dial finds the daemon and says hello. It is also where verbs and verbs/embedded meet
// without either exporting how.
package dial

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/rxed/rxed/internal/abi"
)

// DefaultSocket is where the daemon listens unless it is told otherwise.
const DefaultSocket = "/run/rxed/rxed.sock"

// TallyVariable has the number of the tally that this process's packets count towards, if any.
const TallyVariable = "RXED_TALLY"

// LabVariable has the folder of the lab that this process was started in, if any. Host K listens there at K.sock.
const LabVariable = "RXED_LAB"

// helloTimeout bounds the wait for a daemon that has the socket but is stopped.
const helloTimeout = 10 * time.Second

// ErrNoDaemon is wrapped by the error for a socket that nobody listens on.
var ErrNoDaemon = errors.New("no rxed is listening")

// Socket returns the path of the control socket: the given one, else $RXED_SOCKET, else the default.
func Socket(path string) string { return cmp.Or(path, os.Getenv("RXED_SOCKET"), DefaultSocket) }

// Options say how to reach a device.
type Options struct {
	Socket string
	Device string // "" is the first.

	// An embedded device brings its own connection, and an engine for the client to drive.
	Conn   *net.UnixConn
	Engine Engine
}

// An Option changes Options. Its method is unexported so that verbs.Option shows none.
type Option interface{ apply(*Options) }

// A Setter is a function that is an Option.
type Setter func(*Options)

func (set Setter) apply(o *Options) { set(o) }

// Collect applies the options in order.
func Collect[T Option](options []T) (o Options) {
	for _, option := range options {
		option.apply(&o)
	}
	return o
}

// An Engine is a device in the client's own process.
type Engine interface {
	// Drive runs one pass of the worker on the calling thread, and reports whether it may have more to do.
	Drive() (busy bool)
	// Rest says that the caller is about to block, so that the background takes over at once.
	Rest()
	// Close stops the device.
	Close() error
}

// Connect returns a connection that has passed the handshake, and the number of devices.
func Connect(o Options) (*abi.Conn, int, error) {
	socket := o.Conn
	if socket == nil {
		var err error
		if socket, err = connect(Find(o.Socket)); err != nil {
			return nil, 0, err
		}
	}
	conn := abi.NewConn(socket)
	_ = conn.SetDeadline(time.Now().Add(helloTimeout)) // Only a closed socket refuses, and then the call fails.
	hello, err := abi.Hello.Do(conn, abi.HelloRequest{Version: abi.Version})
	if err != nil {
		_ = conn.Close()
		return nil, 0, fmt.Errorf("greet rxed: %w", err)
	}
	if tally, err := strconv.ParseUint(os.Getenv(TallyVariable), 10, 64); err == nil {
		_, _ = abi.Configure.Do(conn, abi.Settings{Tally: abi.TallyID(tally)}) // A daemon that refuses has no such tally.
	}
	_ = conn.SetDeadline(time.Time{})
	return conn, int(hello.Devices), nil
}

func connect(path string) (*net.UnixConn, error) {
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: path})
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return nil, fmt.Errorf("%w at %s; %s", ErrNoDaemon, path, howToStart(path))
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("connect to rxed at %s: %w; run as root, or as a member of the socket's group", path, syscall.EACCES)
	default:
		return nil, fmt.Errorf("connect to rxed: %w; check that the path is rxed's socket", err)
	}
}

func howToStart(socket string) string {
	if filepath.Dir(socket) == os.Getenv(LabVariable) {
		return "start the lab's host with rxe up --host " + strings.TrimSuffix(filepath.Base(socket), ".sock")
	}
	return "start one (rxe up, rxed --iface NAME, or rxed --loopback), or point RXED_SOCKET at its socket"
}
