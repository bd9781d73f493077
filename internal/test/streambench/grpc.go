package main

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
)

func serveCalls(l net.Listener) {
	server := grpc.NewServer()
	healthpb.RegisterHealthServer(server, health.NewServer())
	check(server.Serve(l))
}

// callRate counts unary calls, of which each connection has one under way.
func callRate() float64 {
	calls := make([]func(), *conns)
	for i := range calls {
		client := healthpb.NewHealthClient(must(grpc.NewClient("passthrough:///server",
			grpc.WithTransportCredentials(insecure.NewCredentials()),
			grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dial(ctx) }))))
		calls[i] = func() { must(client.Check(context.Background(), &healthpb.HealthCheckRequest{})) }
		calls[i]() // It connects.
	}
	return rate(calls...)
}
