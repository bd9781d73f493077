package rdmanet

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"time"

	"github.com/rxed/rxed/verbs"
)

const (
	defaultBuffer        = 1 << 20
	minBuffer, maxBuffer = 4 << 10, 64 << 20
	defaultKeepAlive     = 15 * time.Second
	defaultUserTimeout   = 30 * time.Second
)

var (
	errNoDevice  = fmt.Errorf("the device is nil: %w; open one with verbs.Open", verbs.ErrInvalid)
	errNoContext = fmt.Errorf("the context is nil: %w; pass context.Background() to wait without limit", verbs.ErrInvalid)
)

// settings are what a [Dialer] and a [ListenConfig] have in common.
type settings struct {
	keepAlive    time.Duration
	userTimeout  time.Duration
	buffer       int
	trafficClass uint8
}

// complete checks the settings and fills in the defaults.
func (s *settings) complete(ctx context.Context) error {
	s.keepAlive, s.userTimeout = cmp.Or(s.keepAlive, defaultKeepAlive), cmp.Or(s.userTimeout, defaultUserTimeout)
	s.buffer = cmp.Or(s.buffer, defaultBuffer)
	switch {
	case ctx == nil:
		return errNoContext
	case s.buffer < minBuffer || s.buffer > maxBuffer:
		return fmt.Errorf("BufferSize is %d: %w; use %d to %d, or 0 for the default", s.buffer, verbs.ErrInvalid, minBuffer, maxBuffer)
	case s.userTimeout < 0:
		return fmt.Errorf("UserTimeout is %v: %w; use a positive time, or 0 for the default", s.userTimeout, verbs.ErrInvalid)
	}
	return nil
}

// ackTimeout returns the least [verbs.QPAttr.Timeout] at which a QP's last retry comes after the user timeout.
func (s *settings) ackTimeout() uint8 {
	const retries, unit, least, most = 7, 4096 * time.Nanosecond, 12, 31
	return uint8(min(max(bits.Len64(uint64((s.userTimeout-1)/(retries*unit))), least), most))
}
