package control

import (
	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/nic"
)

// A channel is an event channel beside the connection's own.
type channel struct {
	header
	*nic.Channel
}

// newChannel makes a channel and adds the client's end to the reply.
func (s *session) newChannel() (*nic.Channel, error) {
	c, theirs, err := s.dev.NewChannel()
	if err == nil {
		s.returned = append(s.returned, theirs)
	}
	return c, err
}

func (s *session) createChannel(abi.Empty) (abi.Object, error) {
	c := &channel{}
	err := s.create(c, resourceChannels, 0, func() (err error) {
		c.Channel, err = s.newChannel()
		return err
	})
	return abi.Object{Handle: c.handle}, err
}

func (c *channel) release(*session) error {
	c.Close()
	return nil
}

// findChannel returns the channel with a handle, where 0 is the connection's own, and the objects
// that a user of it depends on.
func (s *session) findChannel(h abi.Handle, role string) (*nic.Channel, []object, error) {
	if h == 0 {
		return s.client.Events, nil, nil
	}
	c, err := lookup[*channel](s, h, role)
	if err != nil {
		return nil, nil, err
	}
	return c.Channel, []object{c}, nil
}
