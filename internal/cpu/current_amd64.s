#include "textflag.h"

// func segmentLimit() (limit uint32, ok bool)
TEXT ·segmentLimit(SB), NOSPLIT, $0-5
	MOVL  $0x7b, AX
	LSLL  AX, AX
	SETEQ ok+4(FP)
	MOVL  AX, limit+0(FP)
	RET
