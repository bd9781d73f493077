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

// Tests lists the names of the tests.
func Tests() []string {
	return []string{"send-bw", "send-lat", "write-bw", "write-lat", "read-bw", "read-lat", "atomic-bw", "atomic-lat"}
}

// Config describes one end of a run. Start from [Defaults]. Comments give rxeperf's flags, which
// errors refer to.
type Config struct {
	// Both ends must agree on these.
	Test          string
	Size          int           // -s, in bytes. 0 is the test's default.
	AllSizes      bool          // -a: each power of two from 2 bytes to 8 MiB.
	Iterations    int           // -n, for each QP.
	Duration      time.Duration // -D. If set, it takes the place of Iterations.
	Bidirectional bool          // -b
	Connection    string        // -c: RC, UC, UD or XRC.
	Atomic        string        // -A: FETCH_AND_ADD or CMP_AND_SWAP.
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
func Defaults(test string) Config {
	c := Config{
		Test: test, Iterations: 1000, Connection: rc, Atomic: fetchAdd, QPs: 1,
		SendDepth: 128, RecvDepth: 512, Inline: 236, Timeout: 14, GIDIndex: -1,
	}
	if test == "write-bw" {
		c.Iterations = 5000
	}
	return c
}

const (
	rc, uc, ud, xrc       = "RC", "UC", "UD", "XRC"
	fetchAdd, compareSwap = "FETCH_AND_ADD", "CMP_AND_SWAP"

	atomicSize  = 8
	largestSize = 8 << 20 // Of -a.
	maxLanes    = 1 << 15
)

func (c *Config) op() verbs.Op {
	switch verb, _, _ := strings.Cut(c.Test, "-"); {
	case verb == "send":
		return verbs.OpSend
	case verb == "write":
		return verbs.OpWrite
	case verb == "read":
		return verbs.OpRead
	case c.Atomic == compareSwap:
		return verbs.OpCompareSwap
	}
	return verbs.OpFetchAdd
}

func (c *Config) latency() bool  { return strings.HasSuffix(c.Test, "-lat") }
func (c *Config) atomic() bool   { return strings.HasPrefix(c.Test, "atomic-") }
func (c *Config) reliable() bool { return c.Connection == rc || c.Connection == xrc }

// fetches reports whether the data flows to the end that posts.
func (c *Config) fetches() bool { return c.atomic() || c.op() == verbs.OpRead }

// pingPong reports whether the server answers each message with one of its own.
func (c *Config) pingPong() bool { return c.latency() && !c.fetches() }

// Check refuses settings that no device could run.
func (c *Config) Check() error {
	return cmp.Or(
		oneOf("the test", c.Test, Tests()...),
		oneOf("-c", c.Connection, rc, uc, ud, xrc),
		oneOf("-A", c.Atomic, fetchAdd, compareSwap),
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
	case c.Connection == ud && c.op() != verbs.OpSend:
		return errors.New("UD can only send; use send-bw or send-lat, or another -c")
	case c.Connection == uc && c.fetches():
		return errors.New("UC has no READ or atomics; use -c RC or -c XRC")
	case c.latency() && c.Bidirectional:
		return errors.New("-b is for bandwidth tests; leave it out")
	case c.latency() && c.QPs > 1:
		return errors.New("a latency test uses one QP; leave out -q, or add others with --idle-qps")
	case c.Managed && c.MTU != 0:
		return errors.New("with -R the connection manager chooses the path MTU; leave out -m")
	case c.Managed && c.Timeout == 0:
		return errors.New("with -R the ACK timer cannot be off; give -u 1 to 31")
	case c.Events && c.Test == "write-lat":
		return errors.New("write-lat watches memory and gets no events; leave out -e")
	}
	return nil
}

// checkLimits refuses settings that one device cannot run.
func (c *Config) checkLimits(d *verbs.DeviceInfo) error {
	if c.MTU > int(d.MTU) {
		return fmt.Errorf("-m is %d but the link of %s carries %d at most; lower -m or raise the interface's MTU", c.MTU, d.Name, d.MTU)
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

func oneOf(name, value string, choices ...string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s is %q; use one of %s", name, value, strings.Join(choices, ", "))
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
	if c.Connection == ud {
		largest = int(mtu)
	}
	switch {
	case c.AllSizes:
		for size := 2; size <= largest; size *= 2 {
			sizes = append(sizes, size)
		}
		return sizes, nil
	case c.Connection == ud && c.Size > largest:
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
		"the test": c.Test, "-c": c.Connection, "-A": c.Atomic, "-D": c.Duration.String(),
		"-s": fmt.Sprint(c.Size), "-a": fmt.Sprint(c.AllSizes), "-n": fmt.Sprint(c.Iterations),
		"-b": fmt.Sprint(c.Bidirectional), "-q": fmt.Sprint(c.QPs),
		"--idle-qps": fmt.Sprint(c.IdleQPs), "--verify": fmt.Sprint(c.Verify), "-R": fmt.Sprint(c.Managed),
	}
}
