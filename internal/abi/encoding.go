package abi

import (
	"bytes"
	"reflect"
	"sync"
)

// Encode returns the bytes of a structure of this package.
func Encode[T comparable](v T) []byte {
	boolsIn(reflect.TypeFor[T]()) // It panics if T has no fixed layout.
	return bytes.Clone(bytesOf(&v))
}

// Decode reads a structure of this package. Missing bytes are zero and extra ones are ignored.
func Decode[T comparable](b []byte) (v T) {
	bools, raw := boolsIn(reflect.TypeFor[T]()), bytesOf(&v)
	copy(raw, b)
	for _, offset := range bools {
		raw[offset] = min(raw[offset], 1) // A peer can send anything, and Go knows only 0 and 1.
	}
	return v
}

// knownBools holds the results of boolsIn.
var knownBools sync.Map

// boolsIn returns the offsets of a type's booleans. It panics unless any bytes will do for the rest.
func boolsIn(t reflect.Type) []uintptr {
	offsets, known := knownBools.Load(t)
	if !known {
		offsets, _ = knownBools.LoadOrStore(t, appendBools(nil, t, 0))
	}
	return offsets.([]uintptr)
}

func appendBools(offsets []uintptr, t reflect.Type, at uintptr) []uintptr {
	switch t.Kind() {
	case reflect.Bool:
		return append(offsets, at)
	case reflect.Array:
		for i := range uintptr(t.Len()) {
			offsets = appendBools(offsets, t.Elem(), at+i*t.Elem().Size())
		}
	case reflect.Struct:
		for field := range t.Fields() {
			offsets = appendBools(offsets, field.Type, at+field.Offset)
		}
	case reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64:
	default:
		panic("abi: " + t.String() + " has no fixed layout")
	}
	return offsets
}
