package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/rxed/rxed/bench"
	"github.com/rxed/rxed/internal/dial"
	"github.com/rxed/rxed/internal/link/auto"
	"github.com/rxed/rxed/internal/setting"
)

const maxSeconds = 1e9

type options struct {
	bench.Config
	seconds                  float64
	port                     uint16
	socket, device, embedded string
	link                     auto.Choice
	json, gigabits           bool
}

// define adds the flags. Those that perftest has keep its names.
func (o *options) define(f *pflag.FlagSet) {
	f.SortFlags = false
	f.IntVarP(&o.Size, "size", "s", 0, "`BYTES` in a message (default 65536 for bandwidth, 2 for latency, 8 for atomics)")
	f.BoolVarP(&o.AllSizes, "all", "a", false, "run each power of two from 2 bytes to 8 MiB")
	f.IntVarP(&o.Iterations, "iters", "n", o.Iterations, "`N` messages on each QP")
	f.Float64VarP(&o.seconds, "duration", "D", 0, "run for `SECONDS` instead")
	f.BoolVarP(&o.Bidirectional, "bidirectional", "b", false, "send both ways, and report the sum")
	f.StringVarP((*string)(&o.Connection), "connection", "c", string(o.Connection), "`TYPE` of QP: RC, UC, UD or XRC")
	f.StringVarP((*string)(&o.Atomic), "atomic_type", "A", string(o.Atomic), "`TYPE` of atomic: FETCH_AND_ADD or CMP_AND_SWAP")
	f.IntVarP(&o.QPs, "qp", "q", o.QPs, "`N` QPs that carry traffic")
	f.IntVar(&o.IdleQPs, "idle-qps", 0, "connect `N` more QPs and leave them idle")
	f.BoolVarP(&o.Managed, "rdma_cm", "R", false, "connect the QPs through the connection manager")
	f.BoolVar(&o.Verify, "verify", false, "check every byte of every message, which is slower")

	f.IntVarP(&o.MTU, "mtu", "m", 0, "path MTU in `BYTES` (default the largest that both links and routes carry)")
	f.IntVarP(&o.Reads, "outs", "o", 0, "`N` READs or atomics outstanding on a QP (default the device's limit)")
	f.IntVarP(&o.SendDepth, "tx-depth", "t", o.SendDepth, "`N` send requests outstanding on a QP")
	f.IntVarP(&o.RecvDepth, "rx-depth", "r", o.RecvDepth, "`N` receives posted on a QP")
	f.IntVarP(&o.SignalEvery, "cq-mod", "Q", 0, "ask for a completion every `N` requests (default 100, or 1 above 8 KiB)")
	f.IntVarP(&o.PostList, "post_list", "l", 0, "post at most `N` requests in one call (default all that fit)")
	f.IntVarP(&o.Inline, "inline_size", "I", o.Inline, "send up to `BYTES` inline")
	f.IntVarP(&o.Timeout, "qp-timeout", "u", o.Timeout, "ACK timeout of 4.096 us times 2 to the power `N`")
	f.BoolVarP(&o.Events, "events", "e", false, "sleep for completions instead of polling")
	f.BoolVar(&o.Registered, "registered", false, "use registered memory instead of allocated memory")

	f.Uint16VarP(&o.port, "port", "p", 18515, "TCP `PORT` of the server")
	f.StringVarP(&o.device, "ib-dev", "d", "", "`NAME` of the device or its interface (default the first)")
	f.IntVarP(&o.GIDIndex, "gid-index", "x", o.GIDIndex, "`INDEX` of the local GID; -1 is the address of the TCP connection")
	f.StringVar(&o.socket, "socket", "", "`PATH` of rxed's control socket (default $RXED_SOCKET, else "+dial.DefaultSocket+", else that of rxe up)")
	f.StringVar(&o.embedded, "embedded", "", "run the device in this process on `IFACE`, with no daemon")
	f.Var(&o.link, "link", "of the embedded device: xdp, udp, or auto for xdp where it can be had")
	f.BoolVar(&o.json, "json", false, "print one JSON object for each size")
	f.BoolVar(&o.gigabits, "report_gbits", false, "print Gb/s instead of MiB/s")

	setting.Sizes(f, "size", "mtu", "inline_size")
	setting.Seconds(f, "duration")
}

// finish completes the configuration and checks it.
func (o *options) finish(f *pflag.FlagSet) error {
	switch {
	case f.Changed("duration") && !(o.seconds >= 1e-3 && o.seconds <= maxSeconds):
		return fmt.Errorf("-D is %v; give the seconds to run for, 0.001 or more", o.seconds)
	case f.Changed("duration") && f.Changed("iters"):
		return errors.New("-n and -D both set the length of the run; leave one out")
	case f.Changed("size") && o.Size < 1:
		return fmt.Errorf("-s is %d; use 1 byte or more", o.Size)
	case o.port == 0:
		return errors.New("-p is 0; use 1 to 65535")
	case o.embedded != "" && o.socket+o.device != "":
		return errors.New("--embedded uses no daemon; leave out --socket and -d")
	case o.embedded == "" && f.Changed("link"):
		return errors.New("--link is for a device in this process; add --embedded IFACE, or give it to rxed")
	}
	o.Duration = time.Duration(o.seconds * float64(time.Second))
	o.Connection = bench.Connection(strings.ToUpper(string(o.Connection)))
	o.Atomic = bench.Atomic(strings.ToUpper(string(o.Atomic)))
	return o.Check()
}
