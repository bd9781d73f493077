// Package framing turns trains into Ethernet frames and back, for the links that carry whole frames.
package framing

import (
	"sync/atomic"

	"github.com/rxed/rxed/internal/link"
)

// A Framer is the part that all ports of whole frames have in common.
type Framer struct {
	state  func() *link.State
	mirror func(frame []byte)

	// The train that is being sent.
	sizes            [link.MaxTrain]int
	frames, payloads [link.MaxTrain][]byte

	arrival arrival

	malformed, wrongICRC, linkDown, queueFull atomic.Uint64
}

// New returns a framer for a port of the link that has this state.
func New(state func() *link.State) *Framer { return &Framer{state: state} }

// Depth implements [link.Port].
func (f *Framer) Depth() int { return f.state().ReceiveDepth }

// Mirror implements [link.Port].
func (f *Framer) Mirror(mirror func(frame []byte)) { f.mirror = mirror }

// Counters implements [link.Port].
func (f *Framer) Counters(add func(name string, value uint64)) {
	add("drop_malformed", f.malformed.Load())
	add("drop_icrc", f.wrongICRC.Load())
	add("drop_link_down", f.linkDown.Load())
	add("drop_send_queue_full", f.queueFull.Load())
}
