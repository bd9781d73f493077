// Package cm is InfiniBand's connection manager with the IP addressing of RDMA-CM on top, as Linux
// speaks them.
//
// It opens no socket, starts no goroutine and reads no clock. Pass arrivals to [Manager.Handle],
// and call [Manager.Expire] at [Manager.Deadline]. Clients act through an [ID], whose methods
// mirror the calls of package abi. One goroutine at a time may use a manager and its IDs, and
// neither the [Host] nor an ID's observer may call back into them. Bad datagrams are counted and
// never cause a panic.
package cm
