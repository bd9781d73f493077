// Guestagent runs commands inside the Soft-RoCE guest on behalf of a test. It talks over a
// virtio serial port, so that the test may do as it likes to the guest's network.
package main

import (
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"syscall"

	"github.com/rxed/rxed/internal/netlab"
	"github.com/rxed/rxed/internal/test/testhost/guestmsg"
)

const statusNotStarted = 127 // as a shell has it

type agent struct {
	conn     *guestmsg.Conn
	commands map[int]command
}

type command struct {
	*netlab.Process
	stdin io.Writer
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("guestagent: ")
	port, err := os.OpenFile("/dev/channel", os.O_RDWR, 0)
	if err != nil {
		log.Fatal(err)
	}
	a := agent{conn: guestmsg.NewConn(port), commands: map[int]command{}}
	a.send(guestmsg.Message{Kind: guestmsg.Ready})
	for {
		m, err := a.conn.Receive()
		if err != nil {
			log.Fatal(err)
		}
		a.handle(m)
	}
}

func (a *agent) send(m guestmsg.Message) {
	if err := a.conn.Send(m); err != nil {
		log.Fatal(err)
	}
}

// handle ignores a failure to reach a command, which means that Exited is on its way.
func (a *agent) handle(m guestmsg.Message) {
	c, started := a.commands[m.ID]
	switch {
	case m.Kind == guestmsg.Start:
		if err := a.start(m.ID, m.Args); err != nil {
			a.send(guestmsg.Message{Kind: guestmsg.Stderr, ID: m.ID, Data: fmt.Appendln(nil, err)})
			a.send(guestmsg.Message{Kind: guestmsg.Exited, ID: m.ID, Status: statusNotStarted})
		}
	case m.Kind == guestmsg.Stdin && started:
		_, _ = c.stdin.Write(m.Data)
	case m.Kind == guestmsg.Signal && started:
		_ = syscall.Kill(-c.PID(), m.Signal)
	}
}

func (a *agent) start(id int, args []string) error {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // A signal must reach a shell's children.
	cmd.Stdout, cmd.Stderr = a.conn.Writer(guestmsg.Stdout, id), a.conn.Writer(guestmsg.Stderr, id)
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	var here *netlab.Host
	p, err := here.Start(cmd)
	if err != nil {
		return err
	}
	a.commands[id] = command{p, stdin}
	a.send(guestmsg.Message{Kind: guestmsg.Started, ID: id, PID: p.PID()})
	go func() { a.send(guestmsg.Message{Kind: guestmsg.Exited, ID: id, Status: p.Status()}) }()
	return nil
}
