package verbs

import (
	"sync/atomic"

	"github.com/rxed/rxed/internal/abi"
)

// An MWType is one of the two kinds of memory window.
type MWType uint8

const (
	// MWType1 is usable through any QP of its domain. It can be bound again at any time, and
	// a bind of length 0 unbinds it.
	MWType1 MWType = 1
	// MWType2 is usable only through the QP that bound it, until it is invalidated.
	MWType2 MWType = 2
)

// An MW is a memory window: remote access to part of a region that is given and taken back
// through the send queue, with OpBindWindow, OpLocalInvalidate and OpSendInvalidate.
type MW struct {
	ref
	key atomic.Uint32
}

// A Binding is what a request with OpBindWindow does.
type Binding struct {
	Key    Key    // The window's key from then on, from [MW.NextKey].
	Range  SGE    // In a region with AccessBindWindow.
	Access Access // Remote rights, and for type 2 perhaps AccessZeroBased.
	// Window is the one to bind. Only the low byte of Key counts then, and the rest of the new key is
	// that of all the window's keys. If it is nil, the window is the one that Key came from.
	Window *MW
}

// keyTag is the part of a window's key that a bind chooses. The device finds the window by the rest.
const keyTag = 0xff

// key returns the window's new key.
func (b *Binding) key() Key {
	if b.Window == nil {
		return b.Key
	}
	return Key(b.Window.key.Load())&^keyTag | b.Key&keyTag
}

// AllocMW makes a window that is not bound.
func (pd *PD) AllocMW(t MWType) (*MW, error) {
	reply, err := abi.AllocMW.Do(pd.dev.conn, abi.MWRequest{PD: pd.handle, Type: uint32(t)})
	if err != nil {
		return nil, pd.dev.wrap("allocate MW", err)
	}
	mw := &MW{ref: ref{dev: pd.dev, handle: reply.Handle}}
	mw.key.Store(uint32(reply.Key))
	return adopt(pd.dev, reply.Handle, mw)
}

// NextKey returns a key for the window's next binding. It differs from the last 255.
func (mw *MW) NextKey() Key {
	for {
		old := mw.key.Load()
		if next := old&^keyTag | (old+1)&keyTag; mw.key.CompareAndSwap(old, next) {
			return Key(next)
		}
	}
}

// Close frees the window, bound or not.
func (mw *MW) Close() error { return mw.destroy("close MW") }
