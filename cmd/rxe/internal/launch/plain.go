package launch

import (
	"fmt"
	"os"
)

// Plain is [Run] for a command that gets an environment and nothing else.
func Plain(command, env []string) (status int, err error) {
	line, feed, err := os.Pipe()
	if err != nil {
		return StatusFailed, fmt.Errorf("%w; raise the limit on open files", err)
	}
	go relay(catchSignals(), feed)
	return supervise(command, env, line)
}
