// Package rdmanet gives [net.Conn] and [net.Listener] over reliable RDMA connections, so that
// code written for TCP, such as net/http, runs on rxed unchanged. Both ends must use this package.
//
// A [Dialer] and a [ListenConfig] find the daemon's devices themselves, and outlast its restarts.
// [Dial] and [Listen] use a device that the program has opened.
//
// The connections from one process to one address share a queue pair, so only the first waits for
// the connection manager. Each has flow control of its own: one that is not read holds up no other.
package rdmanet
