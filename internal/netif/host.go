// Package netif follows the kernel's interfaces, addresses, routes and neighbours by netlink.
//
// A [Host] belongs to the network namespace of the thread that opened it, whichever thread
// uses it later.
package netif

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is one network namespace. Its methods may be called concurrently.
type Host struct {
	namespace netns.NsHandle
	handle    *netlink.Handle
	raw       *nl.SocketHandle // For the one request that the handle lacks.
	events    *os.File
	watching  sync.WaitGroup
}

// A Topic is a set of netlink groups that [Host.Watch] reports on.
type Topic uint32

// The topics.
const (
	Interfaces Topic = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	Routes     Topic = unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE | unix.RTMGRP_IPV4_RULE
	Neighbours Topic = unix.RTMGRP_NEIGH
)

// Open connects to the calling thread's network namespace, and starts to collect events.
func Open(topics Topic) (*Host, error) {
	h := &Host{namespace: netns.None()}
	if err := h.open(topics); err != nil {
		_ = h.Close() // The first error says more.
		return nil, fmt.Errorf("open netlink: %w; it needs /proc and AF_NETLINK sockets", err)
	}
	return h, nil
}

func (h *Host) open(topics Topic) (err error) {
	if h.namespace, err = netns.Get(); err != nil {
		return err
	}
	if h.handle, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	raw, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	h.raw = &nl.SocketHandle{Socket: raw}
	h.events, err = subscribe(topics)
	return err
}

// Close ends any Watch, waits for it, and releases the host.
func (h *Host) Close() error {
	var err error
	if h.events != nil {
		err = h.events.Close()
	}
	h.watching.Wait()
	if h.raw != nil {
		h.raw.Close()
	}
	if h.handle != nil {
		h.handle.Close()
	}
	if h.namespace.IsOpen() {
		err = errors.Join(err, h.namespace.Close())
	}
	return err
}

// dump repeats a listing that the kernel says was changed halfway. If all tries are, the last
// will do: the events of those changes lead to another listing.
func dump[T any](list func() ([]T, error)) (items []T, err error) {
	for range 5 {
		items, err = list()
		if !errors.Is(err, netlink.ErrDumpInterrupted) {
			return items, err
		}
	}
	return items, nil
}
