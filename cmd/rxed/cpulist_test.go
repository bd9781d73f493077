package main

import (
	"errors"
	"testing"
)

func TestCPUList(t *testing.T) {
	for text, want := range map[string]string{"3": "3", "2,4-7": "2,4,5,6,7", "1-1,0": "1,0"} {
		var l cpuList
		if err := l.Set(text); err != nil || l.String() != want {
			t.Errorf("%q became %v, %v", text, l, err)
		}
	}
	for _, text := range []string{"", "a", "1,", "-1", "3-2", "1-2-3", "0-1024"} {
		var l cpuList
		if l.Set(text) == nil {
			t.Errorf("%q became %v", text, l)
		}
	}
}

func TestCPUListMayBeRepeatedAndSpaced(t *testing.T) {
	var l cpuList
	if err := errors.Join(l.Set("02, 4-5"), l.Set("8 9")); err != nil || l.String() != "2,4,5,8,9" {
		t.Errorf("got %v, %v", l, err)
	}
}
