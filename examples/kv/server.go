package main

import (
	"context"
	"encoding/binary"
	"log"
	"sync"

	"github.com/rxed/rxed/verbs"
)

// The answers to a PUT.
const (
	stored byte = iota
	bucketFull
)

type server struct {
	dev      *verbs.Device
	pd       *verbs.PD
	listener *verbs.Listener

	mu    sync.Mutex // Orders the PUTs.
	table *verbs.MR  // Clients can only read it.
}

// listen makes a server that lasts as long as the device.
func listen(dev *verbs.Device, address string) (s *server, err error) {
	s = &server{dev: dev}
	if s.pd, err = dev.AllocPD(); err != nil {
		return nil, err
	}
	if s.table, err = s.pd.AllocMR(buckets*bucketSize, verbs.AccessRemoteRead); err != nil {
		return nil, err
	}
	s.listener, err = dev.Listen(verbs.RC, address)
	return s, err
}

// serve returns once nothing uses the device's memory any more.
func (s *server) serve(ctx context.Context) error {
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		request, err := s.listener.Next(ctx)
		if err != nil {
			return err
		}
		clients.Go(func() {
			if err := s.serveClient(ctx, request); err != nil {
				log.Print(err)
			}
		})
	}
}

func (s *server) serveClient(ctx context.Context, request *verbs.ConnRequest) error {
	var e end
	defer e.close()
	err := e.open(s.dev, s.pd)
	if err == nil {
		err = e.expect()
	}
	if err != nil {
		_ = request.Reject(nil)
		return err
	}
	table, _ := binary.Append(nil, binary.BigEndian, s.table.Remote()) // It has a fixed size.
	conn, err := request.Accept(ctx, e.qp, verbs.ConnConfig{PrivateData: table})
	if err != nil {
		return err
	}
	defer conn.Close()
	// A request fails when the client has gone.
	for gone := e.await(ctx, 1); gone == nil; {
		answer, err := s.put(slot(e.buffer.Bytes()))
		if err != nil {
			return err
		}
		gone = e.exchange(ctx, []byte{answer})
	}
	return nil
}

func (s *server) put(entry slot) (answer byte, err error) {
	key, _, err := entry.decode()
	if err != nil {
		return 0, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	place, _, _ := find(s.table.Bytes()[bucketOffset(key):][:bucketSize], key)
	if place == nil {
		return bucketFull, nil
	}
	*place = entry
	return stored, nil
}
