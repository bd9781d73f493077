package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"
	"time"
)

const (
	// dialTime lets a client be started together with its server.
	dialTime    = 5 * time.Second
	redialPause = 10 * time.Millisecond
)

// acceptClient waits for one client on a TCP port of every address.
func acceptClient(ctx context.Context, port uint16) (net.Conn, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: int(port)})
	if err != nil {
		return nil, fmt.Errorf("%w; choose another port with -p", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	conn, err := listener.Accept()
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	return conn, nil
}

// dialServer connects to a server, and waits a few seconds for one that does not listen yet.
func dialServer(ctx context.Context, host string, port uint16) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTime}
	for start := time.Now(); ; time.Sleep(redialPause) {
		conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
		switch {
		case err == nil:
			return conn, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case !errors.Is(err, syscall.ECONNREFUSED) || time.Since(start) > dialTime:
			return nil, fmt.Errorf("%w; check the address, and start the server there first", err)
		}
	}
}
