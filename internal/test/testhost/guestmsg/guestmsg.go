// Package guestmsg defines what a test and the agent in its guest say to each other. Each
// direction is a stream of gobs.
package guestmsg

import (
	"encoding/gob"
	"io"
	"sync"
	"syscall"
)

// A Kind says what a [Message] means.
type Kind int

// The test sends Start, Stdin and Signal. The agent sends the rest.
const (
	Ready   Kind = iota // the agent is listening; the port loses whatever is sent before this
	Start               // run Args
	Stdin               // feed Data to the command
	Signal              // send Signal to the command's process group
	Started             // the command runs as PID
	Stdout              // the command printed Data
	Stderr              // the command printed Data
	Exited              // the command ended with Status, or could not start; nothing follows
)

// A Message is about the command that the test numbered ID.
type Message struct {
	Kind   Kind
	ID     int
	Args   []string
	Data   []byte
	Signal syscall.Signal
	PID    int
	Status int
}

// A Conn carries messages. Many goroutines may send while one receives.
type Conn struct {
	sending sync.Mutex
	enc     *gob.Encoder
	dec     *gob.Decoder
}

// NewConn returns a Conn on a byte stream.
func NewConn(stream io.ReadWriter) *Conn {
	return &Conn{enc: gob.NewEncoder(stream), dec: gob.NewDecoder(stream)}
}

// Send sends one message.
func (c *Conn) Send(m Message) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.enc.Encode(m)
}

// Receive waits for one message.
func (c *Conn) Receive() (Message, error) {
	var m Message
	err := c.dec.Decode(&m)
	return m, err
}

// Writer returns a writer that sends each write as the Data of one message.
func (c *Conn) Writer(kind Kind, id int) io.Writer { return writer{c, kind, id} }

type writer struct {
	conn *Conn
	kind Kind
	id   int
}

func (w writer) Write(p []byte) (int, error) {
	if err := w.conn.Send(Message{Kind: w.kind, ID: w.id, Data: p}); err != nil {
		return 0, err
	}
	return len(p), nil
}
