//go:build race

package control

// The race detector cannot see that completions order a worker's copies with the client's own
// accesses, since queues are not Go memory. Through the kernel it does not see the copies either.
const raceDetector = true
