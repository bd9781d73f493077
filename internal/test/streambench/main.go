// Streambench does the same work over Go's TCP and over package rdmanet, for bench/compare.
// With an address it is the client, and prints one figure. Without, it is the server.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"sync/atomic"
	"time"

	"github.com/rxed/rxed/verbs/rdmanet"
)

var (
	network  = flag.String("net", "rdma", "tcp, rdma, or unshared: rdma with a QP for each connection")
	work     = flag.String("work", "stream", "connect, stream, grpc or idle")
	port     = flag.String("port", "18515", "the server's")
	conns    = flag.Int("conns", 1, "connections at once")
	duration = flag.Duration("time", time.Second, "how long to measure")
)

func main() {
	flag.Parse()
	if flag.NArg() == 0 {
		serve()
		return
	}
	measure := map[string]func() float64{"connect": connectRate, "stream": streamRate, "grpc": callRate, "idle": idleKiB}[*work]
	if measure == nil {
		log.Fatalf("there is no work %q; see -help", *work)
	}
	fmt.Printf("figure %f\n", measure())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func serve() {
	var l net.Listener
	if *network != "tcp" {
		l = must(new(rdmanet.ListenConfig).Listen(context.Background(), "rdma", ":"+*port))
	}
	tcp := must(net.Listen("tcp", ":"+*port)) // It also shows that the server is ready.
	defer tcp.Close()
	if l == nil {
		l = tcp
	}
	if *work == "grpc" {
		serveCalls(l)
	}
	for {
		go answer(must(l.Accept()))
	}
}

var dials atomic.Int64

func dial(ctx context.Context) (net.Conn, error) {
	address := net.JoinHostPort(flag.Arg(0), *port)
	switch *network {
	case "tcp":
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	case "unshared": // Connections share a QP only if their options are the same.
		return (&rdmanet.Dialer{KeepAlive: time.Minute + time.Duration(dials.Add(1))}).DialContext(ctx, "rdma", address)
	}
	return new(rdmanet.Dialer).DialContext(ctx, "rdma", address)
}

// rate runs each step over and over on a goroutine of its own, and returns the steps per second after a warm-up.
func rate(steps ...func()) float64 {
	var done atomic.Int64
	for _, step := range steps {
		go func() {
			for {
				step()
				done.Add(1)
			}
		}()
	}
	time.Sleep(*duration / 4)
	before, start := done.Load(), time.Now()
	time.Sleep(*duration)
	return float64(done.Load()-before) / time.Since(start).Seconds()
}
