//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// FOLD moves the remainder in acc on by the distance that by stands for, and adds next.
#define FOLD(by, next, acc, tmp) \
	VPCLMULQDQ $0x00, by, acc, tmp \
	VPCLMULQDQ $0x11, by, acc, acc \
	VPXOR      next, tmp, tmp      \
	VPXOR      tmp, acc, acc

// func fold(b []byte, t *foldTable, wide bool) uint32
TEXT ·fold(SB), NOSPLIT, $0-44
	MOVQ    b_base+0(FP), SI
	MOVQ    b_len+8(FP), CX
	MOVQ    t+24(FP), DX
	VMOVDQU foldTable_by16(DX), X8

	// X0 is the remainder so far, and AX the number of bytes in it.
	VMOVDQU (SI), X0
	VPAND   foldTable_keep(DX), X0, X0
	VPOR    foldTable_ones(DX), X0, X0
	VPXOR   foldTable_seed(DX), X0, X0
	MOVQ    $16, AX

headers:
	CMPQ    AX, CX
	JAE     reduce
	VMOVDQU (SI)(AX*1), X1
	VPOR    foldTable_ones(DX)(AX*1), X1, X1
	FOLD(X8, X1, X0, X4)
	ADDQ    $16, AX
	CMPQ    AX, $80
	JB      headers

	// Eight remainders run side by side over 128 bytes at a time. The first carries on from X0.
	LEAQ        -128(CX), BX
	LEAQ        112(AX), DI
	CMPQ        DI, BX
	JGT         narrow
	CMPB        wide+32(FP), $0
	JEQ         narrow
	VINSERTI128 $1, (SI)(AX*1), Y0, Y0
	VMOVDQU     16(SI)(AX*1), Y1
	VMOVDQU     48(SI)(AX*1), Y2
	VMOVDQU     80(SI)(AX*1), Y3
	MOVQ        DI, AX
	VBROADCASTI128 foldTable_by128(DX), Y9

wide:
	FOLD(Y9, 0(SI)(AX*1), Y0, Y4)
	FOLD(Y9, 32(SI)(AX*1), Y1, Y5)
	FOLD(Y9, 64(SI)(AX*1), Y2, Y6)
	FOLD(Y9, 96(SI)(AX*1), Y3, Y7)
	ADDQ $128, AX
	CMPQ AX, BX
	JLE  wide

	VBROADCASTI128 foldTable_by32(DX), Y9
	FOLD(Y9, Y1, Y0, Y4)
	FOLD(Y9, Y2, Y0, Y4)
	FOLD(Y9, Y3, Y0, Y4)
	VEXTRACTI128   $1, Y0, X1
	VZEROUPPER
	FOLD(X8, X1, X0, X4)

narrow:
	CMPQ AX, CX
	JAE  reduce
	FOLD(X8, 0(SI)(AX*1), X0, X4)
	ADDQ $16, AX
	JMP  narrow

reduce:
	// From 128 bits to 96, to 64, and by Barrett's method to 32. X7 selects the low 32 bits.
	VPCMPEQD   X7, X7, X7
	VPSRLDQ    $12, X7, X7
	VPCLMULQDQ $0x10, X8, X0, X1
	VPSRLDQ    $8, X0, X0
	VPXOR      X1, X0, X0
	VPAND      X7, X0, X1
	VPCLMULQDQ $0x00, foldTable_reduce(DX), X1, X1
	VPSRLDQ    $4, X0, X0
	VPXOR      X1, X0, X0
	VPAND      X7, X0, X1
	VPCLMULQDQ $0x00, foldTable_barrett(DX), X1, X1
	VPAND      X7, X1, X1
	VPCLMULQDQ $0x10, foldTable_barrett(DX), X1, X1
	VPXOR      X1, X0, X0
	VPEXTRD    $1, X0, AX
	NOTL       AX
	MOVL       AX, ret+40(FP)
	RET

// func hasVPCLMULQDQ() bool
TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
