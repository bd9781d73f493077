//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// WEIGH multiplies each half of the blocks in data by its weight, and adds both products to sum.
#define WEIGH(weights, data, sum, tmp) \
	VPCLMULQDQ $0x00, weights, data, tmp  \
	VPCLMULQDQ $0x11, weights, data, data \
	VPXOR      tmp, sum, sum              \
	VPXOR      data, sum, sum

// CARRY moves the blocks in lane on by a stride, and adds them to those that they land on.
#define CARRY(next, lane, tmp) \
	VPCLMULQDQ $0x00, Y9, lane, tmp  \
	VPCLMULQDQ $0x11, Y9, lane, lane \
	VPXOR      next, tmp, tmp        \
	VPXOR      tmp, lane, lane

// FETCH is CARRY for blocks that it first has to bring from R9.
#define FETCH(offset, lane, next, tmp) \
	VMOVDQU offset(R9), next       \
	VMOVDQU next, offset(SI)(AX*1) \
	CARRY(next, lane, tmp)

// func fold(ip *byte, n int, masks *[4]foldMask, from *byte) uint32
TEXT ·fold(SB), NOSPLIT, $0-36
	// AX counts up to 0, and indexes the data (SI), its mask (DI) and its weights (R8).
	MOVQ  ip+0(FP), SI
	MOVQ  n+8(FP), DX
	ADDQ  DX, SI
	LEAQ  (const_blockSize-1)(DX), AX
	ANDQ  $-const_blockSize, AX
	SUBQ  AX, DX // Minus the lead.
	IMULQ $-(foldMask__size/4), DX
	ADDQ  masks+16(FP), DX
	LEAQ  foldMask_ones(DX)(AX*1), DI
	LEAQ  ·folding+foldConstants_weights+const_shortLimit(SB), R8
	NEGQ  AX
	VPXOR X8, X8, X8            // The sum.
	VMOVDQU foldMask_flip(DX), X7 // For the first block, and zero after it.
	CMPB  ·canFoldWide(SB), $0
	JEQ   single
	CMPQ  AX, $-const_shortLimit
	JLT   long

pair:
	VMOVDQU (SI)(AX*1), Y0
	VPOR    (DI)(AX*1), Y0, Y0
	VPXOR   Y7, Y0, Y0
	VPXOR   X7, X7, X7
	WEIGH((R8)(AX*1), Y0, Y8, Y4)
	ADDQ    $32, AX

pairs:
	CMPQ         AX, $-32
	JLE          pair
	VEXTRACTI128 $1, Y8, X0
	VPXOR        X0, X8, X8
	VZEROUPPER
	TESTQ        AX, AX
	JEQ          reduce

single:
	VMOVDQU (SI)(AX*1), X0
	VPOR    (DI)(AX*1), X0, X0
	VPXOR   X7, X0, X0
	VPXOR   X7, X7, X7
	WEIGH((R8)(AX*1), X0, X8, X4)
	ADDQ    $16, AX
	JNE     single

reduce:
	// Barrett's method: the sum has 96 bits, of which the upper 64 give the quotient.
	VMOVDQU    ·folding+foldConstants_barrett(SB), X1
	VPCLMULQDQ $0x00, X1, X8, X0
	VPCLMULQDQ $0x10, X1, X0, X0
	VPXOR      X8, X0, X0
	VPEXTRD    $2, X0, AX
	NOTL       AX
	MOVL       AX, ret+32(FP)
	RET

long:
	VMOVDQU        0(SI)(AX*1), Y0
	VMOVDQU        32(SI)(AX*1), Y1
	VMOVDQU        64(SI)(AX*1), Y2
	VMOVDQU        96(SI)(AX*1), Y3
	VPOR           0(DI)(AX*1), Y0, Y0
	VPOR           32(DI)(AX*1), Y1, Y1
	VPOR           64(DI)(AX*1), Y2, Y2
	VPXOR          Y7, Y0, Y0
	VPXOR          X7, X7, X7
	VBROADCASTI128 ·folding+foldConstants_stride(SB), Y9
	ADDQ           $const_strideSize, AX
	MOVQ           from+24(FP), R9
	TESTQ          R9, R9
	JEQ            stride

fetch:
	FETCH(0, Y0, Y11, Y4)
	FETCH(32, Y1, Y12, Y5)
	FETCH(64, Y2, Y13, Y6)
	FETCH(96, Y3, Y14, Y10)
	ADDQ $const_strideSize, R9
	ADDQ $const_strideSize, AX
	CMPQ AX, $-const_strideSize
	JLE  fetch
	JMP  lanes

stride:
	CARRY(0(SI)(AX*1), Y0, Y4)
	CARRY(32(SI)(AX*1), Y1, Y5)
	CARRY(64(SI)(AX*1), Y2, Y6)
	CARRY(96(SI)(AX*1), Y3, Y10)
	ADDQ $const_strideSize, AX
	CMPQ AX, $-const_strideSize
	JLE  stride

lanes:
	// The lanes and what is left are a short packet, for which the end of the mask is all zero.
	WEIGH(-128(R8)(AX*1), Y0, Y8, Y4)
	WEIGH(-96(R8)(AX*1), Y1, Y8, Y5)
	WEIGH(-64(R8)(AX*1), Y2, Y8, Y6)
	WEIGH(-32(R8)(AX*1), Y3, Y8, Y10)
	LEAQ foldMask_ones+const_shortLimit(DX), DI
	JMP  pairs

// func hasVPCLMULQDQ() bool
TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
