//go:build !purego

package icrc

import "testing"

func TestICRCOnProcessorsWithoutWideMultiplication(t *testing.T) {
	defer func(was bool) { canFoldWide = was }(canFoldWide)
	canFoldWide = false
	checkICRCs(t)
}
