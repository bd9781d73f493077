package wire

import "encoding/binary"

var (
	be = binary.BigEndian
	le = binary.LittleEndian
)

// These return a header of fixed size. Its bounds are checked once here, not at every field.

func four(b []byte, at int) *[4]byte     { return (*[4]byte)(b[at : at+4 : at+4]) }
func eight(b []byte, at int) *[8]byte    { return (*[8]byte)(b[at : at+8 : at+8]) }
func sixteen(b []byte, at int) *[16]byte { return (*[16]byte)(b[at : at+16 : at+16]) }
