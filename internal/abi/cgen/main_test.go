package main

import (
	"bytes"
	"os"
	"testing"
)

func TestCommittedHeaderIsCurrent(t *testing.T) {
	want, err := generate()
	if err != nil {
		t.Fatal(err)
	}
	got, err := os.ReadFile("../../../verbs/dropin/abi/abi.h")
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(got, want) {
		t.Error("abi.h is out of date; run go generate ./internal/abi/... and commit it")
	}
}
