package main

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"

	"github.com/rxed/rxed/verbs"
)

// The two ends meet over TCP as ibv_rc_pingpong does. The client sends its endpoint, the server
// connects its QP and answers with its own, and the client confirms.
const (
	endpointFormat = "0000:%06x:%06x:%32x\x00" // LID, which RoCE lacks, QPN, PSN and GID.
	endpointSize   = 52
	confirmation   = "done\x00"
)

func (p *player) dial(server string) error {
	conn, err := net.DialTimeout("tcp", net.JoinHostPort(server, strconv.Itoa(*port)), patience)
	if err != nil {
		return fmt.Errorf("%w; start the server first", err)
	}
	defer conn.Close()
	local, err := p.endpoint(conn)
	if err != nil {
		return err
	}
	if err := writeEndpoint(conn, local); err != nil {
		return err
	}
	if err := p.connect(conn, local); err != nil {
		return err
	}
	_, err = io.WriteString(conn, confirmation)
	return err
}

func (p *player) accept() error {
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(*port))
	if err != nil {
		return fmt.Errorf("%w; choose another port with -p", err)
	}
	defer listener.Close()
	fmt.Println("waiting for a client on port", *port)
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	local, err := p.endpoint(conn)
	if err != nil {
		return err
	}
	if err := p.connect(conn, local); err != nil {
		return err
	}
	if err := writeEndpoint(conn, local); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, make([]byte, len(confirmation))); err != nil {
		return fmt.Errorf("the client gave up: %w; see what it printed", err)
	}
	return nil
}

// endpoint describes this end. A GID is an IP address, so RDMA can use the one that TCP does.
func (p *player) endpoint(conn net.Conn) (verbs.Endpoint, error) {
	local, err := p.qp.Endpoint()
	local.GID, local.MTU = conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr(), verbs.MTU(*mtu)
	return local, err
}

func writeEndpoint(w io.Writer, e verbs.Endpoint) error {
	_, err := fmt.Fprintf(w, endpointFormat, e.QPN, e.PSN, e.GID.As16())
	return err
}

// connect reads the peer's endpoint and connects the QP to it.
func (p *player) connect(r io.Reader, local verbs.Endpoint) error {
	text := make([]byte, endpointSize)
	if _, err := io.ReadFull(r, text); err != nil {
		return fmt.Errorf("read the peer's endpoint: %w; see what the peer printed", err)
	}
	var remote verbs.Endpoint
	var gid []byte
	_, err := fmt.Sscanf(string(text), endpointFormat, &remote.QPN, &remote.PSN, &gid)
	if err != nil || len(gid) != net.IPv6len {
		return fmt.Errorf("%q is not a RoCE endpoint; check what runs on port %d", text, *port)
	}
	remote.GID = netip.AddrFrom16([16]byte(gid)).Unmap()
	return p.qp.Connect(local, remote)
}
