//go:build !amd64 || purego

package icrc

import "testing"

func forEachImplementation(t *testing.T, test func(*testing.T)) { t.Run("portable", test) }
