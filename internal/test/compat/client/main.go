// Client is a user's Go program, which scripts/compat builds on each release and on the working
// tree. So it may use only the public API of the oldest release. It checks every byte, and exits
// with 0 if all is well.
//
//	client {verbs|rdmanet} {listen|dial} HOST:PORT
//	client verbs hold -
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"os"

	"github.com/rxed/rxed/verbs"
)

// roles have no deadlines, because the test that starts them has.
var roles = map[string]func(ctx context.Context, dev *verbs.Device, address string){
	"verbs listen": listenVerbs, "verbs dial": dialVerbs, "verbs hold": hold,
	"rdmanet listen": listenStream, "rdmanet dial": dialStream,
}

func main() {
	if len(os.Args) != 4 || roles[os.Args[1]+" "+os.Args[2]] == nil {
		log.Fatal("usage: client {verbs|rdmanet} {listen|dial} HOST:PORT")
	}
	dev := must(verbs.Open())
	roles[os.Args[1]+" "+os.Args[2]](context.Background(), dev, os.Args[3])
	check(dev.Close())
}

// check panics on an error, so that the trace shows which step has failed.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func expect[T comparable](what string, got, want T) {
	if got != want {
		panic(fmt.Sprintf("%s is %+v, want %+v", what, got, want))
	}
}

func expectBytes(what string, got, want []byte) {
	expect("the length of "+what, len(got), len(want))
	if !bytes.Equal(got, want) {
		panic(what + " has wrong bytes")
	}
}

func pattern(length int, seed byte) []byte {
	b := make([]byte, length)
	must(rand.NewChaCha8([32]byte{seed}).Read(b))
	return b
}
