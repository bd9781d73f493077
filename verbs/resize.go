package verbs

import (
	"errors"
	"syscall"

	"github.com/rxed/rxed/internal/abi"
)

// resize moves a CQ or an SRQ, which the caller has locked, to a new ring. That is mapped before the
// device is asked, so a failure changes nothing.
func (r *ref) resize(call abi.Call[abi.ResizeRequest, abi.QueueReply], depth, maxDepth int, mapping *[]byte, ring *abi.Ring) error {
	if *mapping == nil {
		return ErrClosed
	}
	var next []byte
	var offered []int
	if depth > 0 && depth <= maxDepth { // The device says what is wrong with any other.
		fd, made, err := abi.NewMemory("ring", ring.Resized(count(depth)).End())
		if err == nil {
			defer abi.CloseAll(fd)
			next, offered = made, []int{fd}
		} else if !errors.Is(err, syscall.EFBIG) { // The daemon makes what ulimit -f forbids here.
			return err
		}
	}
	reply, returned, err := call.Exchange(r.dev.conn, abi.ResizeRequest{Handle: r.handle, Depth: count(depth)}, offered...)
	defer abi.CloseAll(returned...)
	if err != nil || len(returned) > 0 {
		abi.Unmap(next)
	}
	if len(returned) > 0 { // The daemon has made the ring, as an old one always does.
		next, err = abi.Map(returned[0], reply.Ring.End())
	}
	if err != nil {
		if reply.Handle != 0 { // The device has moved to a ring that is out of reach, so it is lost.
			_ = r.dev.conn.CloseWrite() // It fails only if the connection has ended already.
		}
		return err
	}
	abi.Unmap(*mapping)
	*mapping, *ring = next, reply.Ring.In(next)
	return nil
}
