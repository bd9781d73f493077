package transport

import "github.com/rxed/rxed/transport/ib"

func totalLength(list []ib.SGE) (n uint64) {
	for i := range list {
		n += uint64(list[i].Length)
	}
	return n
}

// allowsAll checks a whole list, so that a bad element is found before any byte moves.
// An empty element needs no valid key.
func allowsAll(m Memory, list []ib.SGE, need ib.Access) bool {
	for _, e := range list {
		if e.Length != 0 && !m.Allows(e.Key, e.Addr, e.Length, need) {
			return false
		}
	}
	return true
}

// gather fills dst from the message that a list describes, starting at offset.
func gather(dst []byte, m Memory, list []ib.SGE, offset uint32) bool {
	for i := 0; len(dst) > 0; i++ {
		e := &list[i]
		if offset >= e.Length {
			offset -= e.Length
			continue
		}
		left := e.Length - offset
		n := min(left, uint32(len(dst)))
		if !m.Load(dst[:n], e.Key, e.Addr+uint64(offset), 0, left-n) {
			return false
		}
		dst, offset = dst[n:], 0
	}
	return true
}

// scatter is the reverse of gather. more says that src is not the end of the message.
func scatter(src []byte, m Memory, list []ib.SGE, offset uint32, more bool) bool {
	for i := 0; len(src) > 0; i++ {
		e := &list[i]
		if offset >= e.Length {
			offset -= e.Length
			continue
		}
		n := min(e.Length-offset, uint32(len(src)))
		if !m.Store(src[:n], e.Key, e.Addr+uint64(offset), ib.AccessLocalWrite, more || int(n) < len(src)) {
			return false
		}
		src, offset = src[n:], 0
	}
	return true
}
