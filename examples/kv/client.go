package main

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/rxed/rxed/verbs"
)

// A client does one thing at a time. After an error of the network or the context, close it and dial again.
type client struct {
	end
	table verbs.Remote
}

func dial(ctx context.Context, dev *verbs.Device, address string) (*client, error) {
	c := &client{}
	if err := c.connect(ctx, dev, address); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *client) connect(ctx context.Context, dev *verbs.Device, address string) error {
	pd, err := dev.AllocPD()
	if err != nil {
		return err
	}
	c.owned = append(c.owned, pd)
	if err := c.open(dev, pd); err != nil {
		return err
	}
	conn, err := c.qp.Dial(ctx, address, verbs.ConnConfig{})
	if err != nil {
		return err
	}
	c.owned = append(c.owned, conn)
	_, err = binary.Decode(conn.PrivateData(), binary.BigEndian, &c.table)
	return err
}

func (c *client) get(ctx context.Context, key string) (string, error) {
	read := verbs.SendWR{Op: verbs.OpRead, SGEs: []verbs.SGE{c.buffer.SGE(0, bucketSize)}, Remote: c.table.Add(bucketOffset(key))}
	for ctx.Err() == nil {
		if err := c.qp.PostSend(read); err != nil {
			return "", err
		}
		if err := c.await(ctx, 1); err != nil {
			return "", err
		}
		if _, value, err := find(c.buffer.Bytes(), key); !errors.Is(err, errTorn) {
			return value, err
		}
	}
	return "", ctx.Err()
}

// put returns when every later get will see the value, or a newer one.
func (c *client) put(ctx context.Context, key, value string) error {
	entry, err := encode(key, value)
	if err == nil {
		err = c.exchange(ctx, entry[:])
	}
	if err == nil && c.buffer.Bytes()[0] == bucketFull {
		return errFull
	}
	return err
}
