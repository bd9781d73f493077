package testhost

import (
	"strings"
	"sync"
)

// output collects what a process prints, and wakes those who wait for more.
type output struct {
	mu    sync.Mutex
	text  strings.Builder
	grown chan struct{} // closed by the next Write; nil while nobody waits
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(p)
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
	return len(p), nil
}

// since returns the text from offset on, and a channel that is closed when there is more.
func (o *output) since(offset int) (text string, grown <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.grown == nil {
		o.grown = make(chan struct{})
	}
	return o.text.String()[offset:], o.grown
}

func (o *output) String() string {
	text, _ := o.since(0)
	return text
}

// A cursor is one reader's place in an output.
type cursor struct {
	output *output
	offset int
}
