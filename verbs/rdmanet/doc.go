// Package rdmanet gives [net.Conn] and [net.Listener] over reliable RDMA connections, so that
// code written for TCP, such as net/http, runs on rxed unchanged. Both ends must use this package.
//
// Each end has a ring of 512 KiB that the other fills by RDMA WRITE. The immediate data of each
// WRITE says how many bytes it brought, how many the sender has read and so made room for, or
// that the stream has ended. A writer blocks while the peer's ring is full.
package rdmanet
