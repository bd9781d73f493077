//go:build !purego

package wire

import "testing"

func TestICRCOnProcessorsWithoutWideMultiplication(t *testing.T) {
	defer func(was bool) { canFoldWide = was }(canFoldWide)
	canFoldWide = false
	checkICRCs(t)
}
