package main

import (
	"fmt"
	"strconv"
	"strings"

	"go.uber.org/zap/zapcore"
)

// maxCPUs is what an affinity mask holds.
const maxCPUs = 1024

// A cpuList is a flag in the format of taskset: numbers and ranges, parted by commas.
type cpuList []int

func (l *cpuList) Type() string { return "LIST" }

func (l *cpuList) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint([]int(*l)), "[]"), " ", ",")
}

func (l *cpuList) Set(text string) error {
	*l = nil
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil || first > last || last >= maxCPUs {
			return fmt.Errorf("%q is no CPU or range of CPUs; write a list such as 2,4-7", item)
		}
		for id := first; id <= last; id++ {
			*l = append(*l, id)
		}
	}
	return nil
}

type levelFlag struct{ zapcore.Level }

func (*levelFlag) Type() string { return "LEVEL" }
