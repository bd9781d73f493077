package bench

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rxed/rxed/verbs"
)

// A Test is an operation and what is measured of it. Its value is rxeperf's subcommand.
type Test string

// The tests.
const (
	SendBandwidth   Test = "send-bw"
	SendLatency     Test = "send-lat"
	WriteBandwidth  Test = "write-bw"
	WriteLatency    Test = "write-lat"
	ReadBandwidth   Test = "read-bw"
	ReadLatency     Test = "read-lat"
	AtomicBandwidth Test = "atomic-bw"
	AtomicLatency   Test = "atomic-lat"
)

// Tests lists the tests.
func Tests() []Test {
	return []Test{SendBandwidth, SendLatency, WriteBandwidth, WriteLatency, ReadBandwidth, ReadLatency, AtomicBandwidth, AtomicLatency}
}

// IsLatency reports whether the test measures latency. The others measure bandwidth.
func (t Test) IsLatency() bool { return strings.HasSuffix(string(t), "-lat") }

// A Connection is the transport that a test runs on.
type Connection string

// The transports.
const (
	RC  Connection = "RC"
	UC  Connection = "UC"
	UD  Connection = "UD"
	XRC Connection = "XRC"
)

// An Atomic is the operation of the atomic tests.
type Atomic string

// The atomic operations.
const (
	FetchAdd    Atomic = "FETCH_AND_ADD"
	CompareSwap Atomic = "CMP_AND_SWAP"
)

// Config describes one end of a run. Start from [Defaults]. Comments give rxeperf's flags, which
// errors refer to.
type Config struct {
	// Both ends must agree on these.
	Test          Test
	Size          int           // -s, in bytes. 0 is the test's default.
	AllSizes      bool          // -a: each power of two from 2 bytes to 8 MiB.
	Iterations    int           // -n, for each QP.
	Duration      time.Duration // -D. If set, it takes the place of Iterations.
	Bidirectional bool          // -b
	Connection    Connection    // -c
	Atomic        Atomic        // -A
	// -q, and --idle-qps: more QPs that are connected and never used.
	QPs, IdleQPs int
	Verify       bool // --verify
	Managed      bool // -R: connect through the connection manager.

	// Of these, the smaller of the two ends' is used. 0 is the device's limit.
	MTU   int // -m
	Reads int // -o: READs and atomics outstanding on a QP.

	// These are each end's own.
	SendDepth   int  // -t
	RecvDepth   int  // -r
	SignalEvery int  // -Q. 0 is 100, or 1 for messages above 8 KiB.
	PostList    int  // -l: the most requests in one post. 0 is all that fit.
	Inline      int  // -I: the largest message to send inline.
	Timeout     int  // -u: the ACK timeout is 4.096 us times 2 to this power.
	GIDIndex    int  // -x. -1 is the address of the TCP connection, or else the device's first.
	Events      bool // -e: sleep for completions.
	Registered  bool // --registered: use memory of the process, not of the device.
}

// Defaults returns the settings that a test has without flags.
func Defaults(test Test) Config {
	c := Config{
		Test: test, Iterations: 1000, Connection: RC, Atomic: FetchAdd, QPs: 1,
		SendDepth: 128, RecvDepth: 512, Inline: 236, Timeout: 14, GIDIndex: -1,
	}
	if test == WriteBandwidth {
		c.Iterations = 5000
	}
	return c
}

const (
	atomicSize  = 8
	largestSize = 8 << 20 // Of -a.
	maxLanes    = 1 << 15
)

func (c *Config) op() verbs.Op {
	switch verb, _, _ := strings.Cut(string(c.Test), "-"); {
	case verb == "send":
		return verbs.OpSend
	case verb == "write":
		return verbs.OpWrite
	case verb == "read":
		return verbs.OpRead
	case c.Atomic == CompareSwap:
		return verbs.OpCompareSwap
	}
	return verbs.OpFetchAdd
}

func (c *Config) latency() bool  { return c.Test.IsLatency() }
func (c *Config) atomic() bool   { return strings.HasPrefix(string(c.Test), "atomic-") }
func (c *Config) reliable() bool { return c.Connection == RC || c.Connection == XRC }

// fetches reports whether the data flows to the end that posts.
func (c *Config) fetches() bool { return c.atomic() || c.op() == verbs.OpRead }

// pingPong reports whether the server answers each message with one of its own.
func (c *Config) pingPong() bool { return c.latency() && !c.fetches() }

// Check refuses settings that no device could run.
func (c *Config) Check() error {
	return cmp.Or(
		oneOf("the test", c.Test, Tests()...),
		oneOf("-c", c.Connection, RC, UC, UD, XRC),
		oneOf("-A", c.Atomic, FetchAdd, CompareSwap),
		within("-s", c.Size, 0, verbs.MaxMessage),
		within("-n", c.Iterations, 1, 1<<40),
		within("-q", c.QPs, 1, maxLanes),
		within("--idle-qps", c.IdleQPs, 0, maxLanes),
		within("-u", c.Timeout, 0, 31),
		c.checkCombination(),
	)
}

func (c *Config) checkCombination() error {
	switch {
	case c.Duration < 0:
		return errors.New("-D is negative; give the seconds to run for")
	case c.MTU != 0 && !slices.Contains([]int{256, 512, 1024, 2048, 4096}, c.MTU):
		return fmt.Errorf("-m is %d; use 256, 512, 1024, 2048 or 4096", c.MTU)
	case c.AllSizes && c.Size != 0:
		return errors.New("-a and -s both set the size; leave one out")
	case c.atomic() && (c.AllSizes || c.Size != 0 && c.Size != atomicSize):
		return errors.New("an atomic is always 8 bytes; leave out -s and -a")
	case c.Connection == UD && c.op() != verbs.OpSend:
		return errors.New("UD can only send; use send-bw or send-lat, or another -c")
	case c.Connection == UC && c.fetches():
		return errors.New("UC has no READ or atomics; use -c RC or -c XRC")
	case c.latency() && c.Bidirectional:
		return errors.New("-b is for bandwidth tests; leave it out")
	case c.latency() && c.QPs > 1:
		return errors.New("a latency test uses one QP; leave out -q, or add others with --idle-qps")
	case c.Managed && c.MTU != 0:
		return errors.New("with -R the connection manager chooses the path MTU; leave out -m")
	case c.Managed && c.Timeout == 0:
		return errors.New("with -R the ACK timer cannot be off; give -u 1 to 31")
	case c.Events && c.Test == WriteLatency:
		return errors.New("write-lat watches memory and gets no events; leave out -e")
	}
	return nil
}

// checkLimits refuses settings that one device cannot run.
func (c *Config) checkLimits(d *verbs.DeviceInfo) error {
	if c.MTU > int(d.MTU) {
		return fmt.Errorf("-m is %d but the link of %s carries %d at most; lower -m, or see whether the interface's MTU or the kernel limits it (rxe doctor)", c.MTU, d.Name, d.MTU)
	}
	return cmp.Or(
		within("-t", c.SendDepth, 1, d.MaxQueueDepth),
		within("-r", c.RecvDepth, 1, d.MaxQueueDepth),
		within("-Q", c.SignalEvery, 0, d.MaxQueueDepth),
		within("-l", c.PostList, 0, d.MaxQueueDepth),
		within("-I", c.Inline, 0, d.MaxInline),
		within("-o", c.Reads, 0, d.MaxReads),
	)
}

func oneOf[T ~string](name string, value T, choices ...T) error {
	if slices.Contains(choices, value) {
		return nil
	}
	names := make([]string, len(choices))
	for i, choice := range choices {
		names[i] = string(choice)
	}
	return fmt.Errorf("%s is %q; use one of %s", name, value, strings.Join(names, ", "))
}

func within(name string, value, least, most int) error {
	if least <= value && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %d; use %d to %d", name, value, least, most)
}

// sizes returns the sizes to measure on a path.
func (c *Config) sizes(mtu verbs.MTU) (sizes []int, err error) {
	largest := largestSize
	if c.Connection == UD {
		largest = int(mtu)
	}
	switch {
	case c.AllSizes:
		for size := 2; size <= largest; size *= 2 {
			sizes = append(sizes, size)
		}
		return sizes, nil
	case c.Connection == UD && c.Size > largest:
		return nil, fmt.Errorf("-s is %d but a datagram holds the path MTU, %d, at most; lower -s", c.Size, mtu)
	case c.Size != 0:
		return []int{c.Size}, nil
	case c.atomic():
		return []int{atomicSize}, nil
	case c.latency():
		return []int{2}, nil
	}
	return []int{min(64<<10, largest)}, nil
}

// terms returns the settings that both ends must agree on, by flag.
func (c *Config) terms() map[string]string {
	return map[string]string{
		"the test": string(c.Test), "-c": string(c.Connection), "-A": string(c.Atomic), "-D": c.Duration.String(),
		"-s": fmt.Sprint(c.Size), "-a": fmt.Sprint(c.AllSizes), "-n": fmt.Sprint(c.Iterations),
		"-b": fmt.Sprint(c.Bidirectional), "-q": fmt.Sprint(c.QPs),
		"--idle-qps": fmt.Sprint(c.IdleQPs), "--verify": fmt.Sprint(c.Verify), "-R": fmt.Sprint(c.Managed),
	}
}
