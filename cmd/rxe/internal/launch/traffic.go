package launch

import (
	"errors"
	"fmt"
	"os"

	"github.com/rxed/rxed/internal/abi"
	"github.com/rxed/rxed/internal/dial"
)

// superviseWithTraffic is supervise, but success counts as failure if the command's QPs sent nothing.
// Other programs on the same device do not count.
func superviseWithTraffic(command, env []string, line *os.File, socket string) (int, error) {
	conn, _, err := dial.Connect(dial.Options{Socket: socket})
	if err != nil {
		return StatusFailed, err
	}
	defer conn.Close()
	tally, err := abi.ReadTally.Do(conn, abi.Empty{})
	if err != nil {
		return StatusFailed, fmt.Errorf("count the command's packets: %w", err)
	}
	status, err := supervise(command, append(env, fmt.Sprint(dial.TallyVariable, "=", tally.ID)), line)
	if status != 0 || err != nil {
		return status, err
	}
	tally, err = abi.ReadTally.Do(conn, abi.Empty{})
	switch {
	case err != nil:
		return StatusFailed, fmt.Errorf("count the command's packets: %w", err)
	case tally.SentPackets == 0:
		return StatusFailed, errors.New("the command sent no RDMA packet, so it may have used TCP or shared memory; check its choice of transport, and set RXED_VERBOSE=1")
	}
	return 0, nil
}
