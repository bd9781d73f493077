package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

// The table is an array of buckets, and a key's hash picks one. A bucket is an array of slots. A slot
// is all zeros, or else holds a checksum of the rest, the two lengths, the key and the value.
const (
	slotSize   = 256
	slotHeader = 4 + 1 + 1
	bucketSize = 8 * slotSize
	buckets    = 4096
)

type slot [slotSize]byte

var (
	errNotFound = errors.New("no such key")
	errFull     = errors.New("the key's bucket is full; use fewer keys")
	errTorn     = errors.New("the slot's checksum is wrong")
	errSize     = fmt.Errorf("a key and its value may have %d bytes together; shorten them", slotSize-slotHeader)
)

func bucketOffset(key string) int { return int(crc32.ChecksumIEEE([]byte(key))%buckets) * bucketSize }

func encode(key, value string) (s slot, err error) {
	if slotHeader+len(key)+len(value) > slotSize {
		return s, errSize
	}
	s[4], s[5] = byte(len(key)), byte(len(value))
	copy(s[slotHeader:], key+value)
	binary.BigEndian.PutUint32(s[:], crc32.ChecksumIEEE(s[4:]))
	return s, nil
}

func (s *slot) decode() (key, value string, err error) {
	keyLength, valueLength := int(s[4]), int(s[5])
	if binary.BigEndian.Uint32(s[:]) != crc32.ChecksumIEEE(s[4:]) || slotHeader+keyLength+valueLength > slotSize {
		return "", "", errTorn
	}
	data := s[slotHeader:]
	return string(data[:keyLength]), string(data[keyLength:][:valueLength]), nil
}

// find returns a key's slot in its bucket. With errNotFound it returns a free slot, or nil if there is none.
// Nothing orders a READ with the server's stores, so a copy of a bucket may have half a PUT: that is errTorn.
func find(bucket []byte, key string) (_ *slot, value string, _ error) {
	for b := range slices.Chunk(bucket, slotSize) {
		s := (*slot)(b)
		if *s == (slot{}) { // Slots are taken in order, and never freed.
			return s, "", errNotFound
		}
		if k, v, err := s.decode(); err != nil || k == key {
			return s, v, err
		}
	}
	return nil, "", errNotFound
}
