package abi

import (
	"sync/atomic"
	"unsafe"

	"github.com/rxed/rxed/transport/ib"
)

// Shared lists what lives in shared memory.
type Shared interface {
	RingHeader | SendEntry | RecvEntry | CQEntry | ib.SGE | WorkerStatus | Doorbell | DeliveryHeader | Delivery | atomic.Uint64
}

// At returns the T at the start of b, which must be aligned for it. It panics if b is too short.
func At[T Shared](b []byte) *T {
	var p *T
	_ = b[unsafe.Sizeof(*p)-1]
	return (*T)(unsafe.Pointer(unsafe.SliceData(b)))
}

// ArrayAt is At for n elements.
func ArrayAt[T Shared](b []byte, n int) []T {
	var p *T
	if n*int(unsafe.Sizeof(*p)) > len(b) {
		panic("abi: array does not fit its mapping")
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), n)
}

func bytesOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }

// AddressOf returns the address by which work requests name the start of b.
func AddressOf(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// BytesAt is the reverse of AddressOf, for memory that is pinned or is not Go's.
//
//go:nocheckptr
func BytesAt(addr uint64, n int) []byte { return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), n) }
