package transport

import (
	"github.com/rxed/rxed/transport/ib"
	"github.com/rxed/rxed/transport/wire"
)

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

// seek returns a list from the element that has the byte at an offset, and the offset in that element.
func seek(list []ib.SGE, offset uint32) ([]ib.SGE, uint32) {
	for offset >= list[0].Length {
		list, offset = list[1:], offset-list[0].Length
	}
	return list, offset
}

// A loan is what [RunMemory.Lend] has given for a key.
type loan struct {
	key   ib.Key
	addr  uint64
	bytes []byte
}

// part returns n bytes at an address, or nil if they are not in the loan.
func (l *loan) part(key ib.Key, addr uint64, n uint32) []byte {
	at := addr - l.addr
	if key != l.key || at > uint64(len(l.bytes)) || uint64(n) > uint64(len(l.bytes))-at {
		return nil
	}
	return l.bytes[at : at+uint64(n)]
}

// gather returns n bytes of the message that a list describes, from offset on, or nil if they are out
// of reach. n is not 0.
func gather(out *output, m Memory, list []ib.SGE, offset, n uint32, need ib.Access) []byte {
	list, offset = seek(list, offset)
	if lender, ok := m.(RunMemory); ok && n <= list[0].Length-offset {
		out.loan = loan{key: list[0].Key}
		out.loan.addr, out.loan.bytes = lender.Lend(list[0].Key, need)
		if b := out.loan.part(list[0].Key, list[0].Addr+uint64(offset), n); b != nil {
			return b
		}
	}
	data := out.stage(n)
	for dst := data; len(dst) > 0; {
		list, offset = seek(list, offset)
		left := list[0].Length - offset
		size := min(left, uint32(len(dst)))
		if !m.Load(dst[:size], list[0].Key, list[0].Addr+uint64(offset), need, left-size) {
			return nil
		}
		dst, offset = dst[size:], offset+size
	}
	return data
}

// scatter stores the payloads of a run of one message in a list that has room for them, from offset on.
// It returns how many it has stored.
func scatter(run []wire.Packet, m Memory, list []ib.SGE, offset uint32) (n int) {
	for n < len(run) {
		end, size := n, uint32(0)
		if len(run[n].Payload) > 0 {
			list, offset = seek(list, offset)
		}
		for end < len(run) && len(run[end].Payload) > 0 && uint32(len(run[end].Payload)) <= list[0].Length-offset-size {
			end, size = end+1, size+uint32(len(run[end].Payload))
		}
		if end > n {
			n += place(m, run[n:end], list[0].Key, list[0].Addr+uint64(offset), ib.AccessLocalWrite)
		} else {
			end, size = n+1, uint32(len(run[n].Payload))
			if scatterBytes(run[n].Payload, m, list, offset, !run[n].Opcode.Is(wire.Last)) {
				n++
			}
		}
		if n < end {
			break
		}
		offset += size
	}
	return n
}

// scatterBytes stores bytes that may span several elements. more says that they do not end the message.
func scatterBytes(src []byte, m Memory, list []ib.SGE, offset uint32, more bool) bool {
	for len(src) > 0 {
		list, offset = seek(list, offset)
		n := min(list[0].Length-offset, uint32(len(src)))
		if !m.Store(src[:n], list[0].Key, list[0].Addr+uint64(offset), ib.AccessLocalWrite, more || int(n) < len(src)) {
			return false
		}
		src, offset = src[n:], offset+n
	}
	return true
}

// place is [RunMemory.Place] for any memory.
func place(m Memory, run []wire.Packet, key ib.Key, addr uint64, need ib.Access) int {
	if placer, ok := m.(RunMemory); ok {
		return placer.Place(run, key, addr, need)
	}
	for i := range run {
		p := &run[i]
		if p.Opcode.Is(wire.Write) && p.Opcode.Is(wire.First) {
			key, addr = p.RKey, p.Addr
		}
		if !m.Store(p.Payload, key, addr, need, !p.Opcode.Is(wire.Last)) {
			return i
		}
		addr += uint64(len(p.Payload))
	}
	return len(run)
}
