package launch

import (
	"fmt"
	"os"
	"syscall"
)

// StatusFailed is the exit status for a failure of rxe itself.
const StatusFailed = statusFailed

// Plain is [Run] for a command that gets an environment and nothing else.
func Plain(command, env []string) (status int, err error) {
	line, feed, err := os.Pipe()
	if err != nil {
		return statusFailed, fmt.Errorf("%w; raise the limit on open files", err)
	}
	signals := catchSignals()
	go func() {
		for s := range signals {
			_, _ = feed.Write([]byte{byte(s.(syscall.Signal))}) // It fails only if the command has just ended.
		}
	}()
	return supervise(command, env, line)
}
