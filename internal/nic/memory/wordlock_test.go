package memory

import "testing"

func TestAStuckAtomicKeepsOutOnlyItsOwnUser(t *testing.T) {
	const stuck, other = 1, 2
	var l wordLock
	l.lock(stuck)
	l.lock(other)
	if l.tryLock(stuck) || l.tryLock(other) {
		t.Error("a user holds the lock twice")
	}
	l.unlock(other)
	if !l.tryLock(other) {
		t.Error("the other user waits for the same holder again")
	}
	l.unlock(other)
	l.unlock(stuck)
	if !l.tryLock(stuck) {
		t.Error("the lock is not free")
	}
}
