// Kv is a key-value store. A GET is one RDMA READ of the server's table, in which the server's program has
// no part. A PUT is a SEND, which that program applies and answers.
//
//	kv serve :7471
//	kv put server:7471 KEY VALUE
//	kv get server:7471 KEY
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/rxed/rxed/verbs"
)

var errUsage = errors.New("usage: kv serve ADDRESS | kv put ADDRESS KEY VALUE | kv get ADDRESS KEY")

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "kv:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 || len(args) != map[string]int{"serve": 2, "get": 3, "put": 4}[args[0]] {
		return errUsage
	}
	dev, err := verbs.Open()
	if err != nil {
		return err
	}
	defer dev.Close()
	if args[0] == "serve" {
		s, err := listen(dev, args[1])
		if err != nil {
			return err
		}
		fmt.Println("serving on", s.listener.Addr())
		return s.serve(context.Background())
	}

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	c, err := dial(ctx, dev, args[1])
	if err != nil {
		return err
	}
	defer c.close()
	if args[0] == "put" {
		return c.put(ctx, args[2], args[3])
	}
	value, err := c.get(ctx, args[2])
	if err == nil {
		fmt.Println(value)
	}
	return err
}
