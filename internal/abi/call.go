package abi

import (
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Code identifies a call.
type Code uint32

// A MessageHeader starts every message of the control socket, a SOCK_SEQPACKET socket on which
// each request gets one reply. If Errno is not 0, the rest of a reply is one line for people.
type MessageHeader struct {
	Code  Code
	Errno uint32
}

// The limits of one message.
const (
	MessageHeaderSize = 8
	MaxMessage        = 4096
	MaxDescriptors    = MaxWorkers + 3
)

// An Error is a refusal by the device.
type Error struct {
	Errno syscall.Errno
	Text  string // Cause and remedy.
}

// Refuse makes the error of a call. The text names cause and remedy.
func Refuse(errno syscall.Errno, format string, args ...any) error {
	return &Error{errno, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Text }
func (e *Error) Unwrap() error { return e.Errno }

// ErrDisconnected is wrapped by the error of a call that got no reply.
var ErrDisconnected = errors.New("the device is gone: rxed has stopped; start it and open the device again")

// A Call is one kind of request with its reply. Both are structures of fixed layout.
type Call[Request, Reply comparable] struct{ Code Code }

// A Definition describes a call to the generator of the C header.
type Definition struct {
	Code           Code
	Name           string
	Request, Reply reflect.Type
}

// Definitions lists every call.
var Definitions []Definition

func define[Request, Reply comparable](code Code, name string) Call[Request, Reply] {
	Definitions = append(Definitions, Definition{code, name, reflect.TypeFor[Request](), reflect.TypeFor[Reply]()})
	return Call[Request, Reply]{code}
}

// Do makes a call that returns no descriptors.
func (c Call[Request, Reply]) Do(conn *Conn, request Request, fds ...int) (Reply, error) {
	reply, got, err := c.Exchange(conn, request, fds...)
	CloseAll(got...)
	return reply, err
}

// Exchange makes a call. The caller owns the descriptors, both those sent and those returned.
// If the call succeeds but this process has no room for its descriptors, Exchange returns the reply
// with an error that wraps EMFILE. After any other error the reply is zero.
func (c Call[Request, Reply]) Exchange(conn *Conn, request Request, fds ...int) (reply Reply, got []int, err error) {
	conn.mu.Lock()
	defer conn.mu.Unlock()
	var m Message
	if err = conn.Write(Message{MessageHeader{Code: c.Code}, Encode(request), fds}); err == nil {
		m, err = conn.Read()
	}
	switch {
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.EBADF), errors.Is(err, syscall.ETOOMANYREFS):
		return Decode[Reply](m.Body), nil, err
	case err != nil:
		return reply, nil, ErrDisconnected
	case m.Errno != 0:
		CloseAll(m.FDs...)
		return reply, nil, &Error{syscall.Errno(m.Errno), string(m.Body)}
	}
	return Decode[Reply](m.Body), m.FDs, nil
}

// A Message is a request or a reply.
type Message struct {
	MessageHeader
	Body []byte
	FDs  []int
}

// A Conn is either end of a control socket.
type Conn struct {
	*net.UnixConn
	mu      sync.Mutex // Held for the length of a call.
	buffer  [MaxMessage]byte
	control []byte
}

// NewConn wraps a connected socket.
func NewConn(c *net.UnixConn) *Conn {
	return &Conn{UnixConn: c, control: make([]byte, unix.CmsgSpace(4*MaxDescriptors))}
}

// Write sends one message.
func (c *Conn) Write(m Message) error {
	var control []byte
	if len(m.FDs) > 0 {
		control = unix.UnixRights(m.FDs...)
	}
	_, _, err := c.WriteMsgUnix(append(Encode(m.MessageHeader), m.Body...), control, nil)
	return err
}

// Read receives one message, whose body is valid until the next Read. After an error that wraps
// EMFILE the message lacks only its descriptors, and the connection is still usable.
func (c *Conn) Read() (m Message, err error) {
	n, controlSize, flags, _, err := c.ReadMsgUnix(c.buffer[:], c.control)
	if err != nil {
		return m, err
	}
	messages, _ := unix.ParseSocketControlMessage(c.control[:controlSize]) // The kernel wrote them.
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i]) // Other kinds hold no descriptors.
		m.FDs = append(m.FDs, fds...)
	}
	m.MessageHeader = Decode[MessageHeader](c.buffer[:n])
	switch {
	case n == 0:
		err = io.EOF
	case n < MessageHeaderSize || flags&unix.MSG_TRUNC != 0:
		err = fmt.Errorf("a control message must have %d to %d bytes", MessageHeaderSize, MaxMessage)
	case flags&unix.MSG_CTRUNC != 0:
		m.Body = c.buffer[MessageHeaderSize:n]
		err = fmt.Errorf("receive descriptors: %w; raise the limit on open files", syscall.EMFILE)
	default:
		m.Body = c.buffer[MessageHeaderSize:n]
		return m, nil
	}
	CloseAll(m.FDs...)
	m.FDs = nil
	return m, err
}
