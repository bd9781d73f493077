package memory

import (
	"slices"
	"sync"
	"time"

	"github.com/rxed/rxed/internal/cpu"
)

const (
	wordSize = 8
	pageSize = 4096 // The smallest that there is.
	// stuckAfter is how long a shard waits for another's copy to bytes that it does not need itself.
	stuckAfter = 50 * time.Millisecond
)

// wordLocks order the atomic operations of a device's shards. A word has the same offset in its page
// in every process that maps it, so that offset picks its lock.
type wordLocks [pageSize / wordSize]wordLock

func (l *wordLocks) of(at uint64) *wordLock { return &l[at%pageSize/wordSize] }

// A wordLock is held across copies, and a client can make one last for ever. So a holder that is stuck
// keeps out only the operations on its own user's memory.
type wordLock struct {
	mu      sync.Mutex
	holders []holder // At most one is not stuck.
}

type holder struct {
	user   uint32
	waited time.Time // When somebody began to wait for it, if anybody has.
}

func (l *wordLock) lock(user uint32) {
	for tries := 0; !l.tryLock(user); tries++ {
		if tries < 100 {
			cpu.Yield()
		} else {
			time.Sleep(time.Millisecond)
		}
	}
}

func (l *wordLock) tryLock(user uint32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.holders {
		h := &l.holders[i]
		if h.waited.IsZero() {
			h.waited = time.Now()
		}
		if h.user == user || time.Since(h.waited) < stuckAfter {
			return false
		}
	}
	l.holders = append(l.holders, holder{user: user})
	return true
}

func (l *wordLock) unlock(user uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holders = slices.DeleteFunc(l.holders, func(h holder) bool { return h.user == user })
}
