package cpu

// Current returns the CPU that the caller runs on, without a system call.
func Current() ID {
	if limit, ok := segmentLimit(); ok {
		return ID(limit&0xfff + 1)
	}
	return askKernel()
}

// segmentLimit reads the per-CPU segment in whose limit Linux keeps the CPU and node numbers.
func segmentLimit() (limit uint32, ok bool)

// OrderStores makes earlier stores visible before later ones, which this processor does anyway.
func OrderStores() {}
