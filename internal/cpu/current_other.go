//go:build !amd64

package cpu

import "sync/atomic"

// Current returns the CPU that the caller runs on. It takes a system call here.
func Current() ID { return askKernel() }

var fence atomic.Uint32

// OrderStores makes earlier stores visible before later ones.
func OrderStores() { fence.Add(1) }
