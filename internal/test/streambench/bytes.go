package main

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"runtime/debug"
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

// The first byte of a connection says what the server does with it.
const (
	echo byte = iota
	discard
	tellMemory
)

const block = 64 << 10

func answer(c net.Conn) {
	defer c.Close()
	buffer := make([]byte, 2<<10)
	if _, err := c.Read(buffer[:1]); err != nil {
		return
	}
	request := buffer[0]
	switch request {
	case tellMemory:
		check(binary.Write(c, binary.BigEndian, residentKiB()))
		return
	case discard:
		buffer = make([]byte, block)
	}
	for {
		n, err := c.Read(buffer)
		if err == nil && request == echo {
			_, err = c.Write(buffer[:n])
		}
		if err != nil {
			return
		}
	}
}

// connectRate counts connections that are opened, have 64 bytes echoed and are closed.
func connectRate() float64 {
	return rate(slices.Repeat([]func(){func() {
		c, message := must(dial(context.Background())), [1 + 64]byte{echo}
		must(c.Write(message[:]))
		must(io.ReadFull(c, message[1:]))
		check(c.Close())
	}}, *conns)...)
}

// streamRate returns Gb/s.
func streamRate() float64 {
	c, message := must(dial(context.Background())), slices.Repeat([]byte{discard}, block)
	return rate(func() { must(c.Write(message)) }) * block * 8 / 1e9
}

// idleKiB returns what a connection keeps after it has been busy, at the end where that is more.
func idleKiB() float64 {
	message, into := make([]byte, 1+2<<20), make([]byte, 2<<20)
	clear(into)
	here, there := residentKiB(), serverKiB()
	for range *conns {
		c := must(dial(context.Background()))
		defer c.Close()
		go func() { must(c.Write(message)) }()
		must(io.ReadFull(c, into))
	}
	time.Sleep(2 * time.Second)
	return max(residentKiB()-here, serverKiB()-there) / float64(*conns)
}

func serverKiB() (kib float64) {
	c := must(dial(context.Background()))
	defer c.Close()
	must(c.Write([]byte{tellMemory}))
	check(binary.Read(c, binary.BigEndian, &kib))
	return kib
}

// residentKiB includes the rings and queues that the process shares with the daemon.
func residentKiB() float64 {
	debug.FreeOSMemory()
	status := must(must(procfs.Self()).NewStatus())
	return float64(status.RssAnon+status.RssShmem) / 1024
}
