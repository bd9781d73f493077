package main

import (
	"context"
	"fmt"
	"io"

	"github.com/rxed/rxed/verbs"
	"github.com/rxed/rxed/verbs/rdmanet"
)

// streamSize goes round the rings of a connection many times.
const streamSize = 4<<20 + 1

// listenStream echoes one stream.
func listenStream(_ context.Context, dev *verbs.Device, address string) {
	listener := must(rdmanet.Listen(dev, address))
	fmt.Println("listening")
	conn := must(listener.Accept())
	defer conn.Close()
	expect("the length of the stream", must(io.Copy(conn, conn)), streamSize)
}

// dialStream writes pieces of growing sizes, ends its half of the stream, and checks the echo.
func dialStream(ctx context.Context, dev *verbs.Device, address string) {
	conn := must(rdmanet.Dial(ctx, dev, address))
	defer conn.Close()
	sent := pattern(streamSize, 0)
	written := make(chan error)
	go func() {
		for rest, size := sent, 1; len(rest) > 0; size *= 3 {
			rest = rest[must(conn.Write(rest[:min(size, len(rest))])):]
		}
		written <- conn.CloseWrite()
	}()
	expectBytes("the echo", must(io.ReadAll(conn)), sent)
	check(<-written)
}
