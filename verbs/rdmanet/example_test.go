package rdmanet_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"

	"github.com/rxed/rxed/verbs/embedded"
	"github.com/rxed/rxed/verbs/rdmanet"
)

// net/http needs only a listener on one side and a dial function on the other.
func Example() {
	devA, devB, err := embedded.Pair() // Real hosts would each call verbs.Open.
	if err != nil {
		log.Fatal(err)
	}
	listener, err := rdmanet.Listen(devB, ":8080")
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "you asked for", r.URL.Path)
	})}
	go func() { _ = server.Serve(listener) }()

	client := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return rdmanet.Dial(ctx, devA, address)
		},
	}}
	response, err := client.Get("http://192.0.2.2:8080/rdma")
	if err != nil {
		log.Fatal(err)
	}
	if _, err := io.Copy(os.Stdout, response.Body); err != nil {
		log.Fatal(err)
	}
	response.Body.Close()
	server.Close()
	devA.Close()
	devB.Close()
	// Output: you asked for /rdma
}
