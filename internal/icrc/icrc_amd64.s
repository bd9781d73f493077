//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// The loop in frames_amd64.h is built for each instruction set, to check and to seal. It starts with:
//
//	R8   the end of the weights         R12  the first frame's slice
//	R10  ipStart + Size                 R13  how many frames are left
//	R11  ipSize + variantSpan           R15  the first payload's slice
//	R14  the four masks of the IP version, or of bare packets
//
// Within a frame, AX counts up to 0 at the ICRC. It indexes the weights, the frame (SI), its
// mask (DI) and the payload's source (R9).

#define SLICE_SIZE 24

// The steps work on the vector at an offset from AX, in the register v. The others are t for scratch,
// w for a weight and s for the sum. PAIR and STRIDE repeat a step for that many bytes.

#define MULTIPLY(v, t, w) \
	VPCLMULQDQ $0x00, w, v, t \
	VPCLMULQDQ $0x11, w, v, v

#define HEADER(at, v, t, w, s) \
	VMOVDQU (at)(SI)(AX*1), v \
	VPOR    (at)(DI)(AX*1), v, v

#define LOAD(at, v, t, w, s)  MOVE (at)(R9)(AX*1), v
#define STORE(at, v, t, w, s) MOVE v, (at)(SI)(AX*1)

// WEIGH adds v, multiplied by its weights, to the sum.
#define WEIGH(at, v, t, w, s) \
	MOVE (at)(R8)(AX*1), w \
	MULTIPLY(v, t, w)         \
	ADD(v, t, s)

// WEIGH_BLOCK is WEIGH for the one block in X0.
#define WEIGH_BLOCK \
	VMOVDQU (R8)(AX*1), X9 \
	MULTIPLY(X0, X8, X9)   \
	ADD(V0, V8, V10)

// CARRY moves v on by a stride, and adds it to what it lands on, at BX.
#define CARRY(at, v, t, w, s) \
	MULTIPLY(v, t, V11) \
	ADD((at)(BX), t, v)

// CARRY_AND_COPY also copies what it lands on to CX.
#define CARRY_AND_COPY(at, v, t, w, s) \
	MOVE (at)(BX), w \
	MOVE w, (at)(CX) \
	MULTIPLY(v, t, V11) \
	ADD(w, t, v)

// Vectors of one block.
#define MOVE VMOVDQU
#define LOAD_STRIDE_WEIGHT VMOVDQU ·folding+foldConstants_stride(SB), V11
#define NARROW_SUM
#define V0  X0
#define V8  X8
#define V10 X10
#define V11 X11
#define TWO(step, at, a, b) step(at, a, X8, X9, X10); step(at+16, b, X8, X9, X10)
#define PAIR(step)   TWO(step, 0, X0, X1)
#define STRIDE(step) PAIR(step); TWO(step, 32, X2, X3); TWO(step, 64, X4, X5); TWO(step, 96, X6, X7)

#define CLEAR_UPPER_HALVES

// ADD adds a and b to sum, and may change b.
#define ADD(a, b, sum) VPTERNLOGD $0x96, a, b, sum

TEXT checkAVX512<>(SB), NOSPLIT, $0-48
#include "frames_amd64.h"

#define SEAL
TEXT sealAVX512<>(SB), NOSPLIT, $0-65
#include "frames_amd64.h"
#undef SEAL

#undef ADD
#define ADD(a, b, sum) VPXOR a, b, b; VPXOR b, sum, sum

TEXT checkAVX<>(SB), NOSPLIT, $0-48
#include "frames_amd64.h"

#define SEAL
TEXT sealAVX<>(SB), NOSPLIT, $0-65
#include "frames_amd64.h"
#undef SEAL

// Vectors of two blocks.
#define WIDE
#undef V0
#undef V8
#undef V10
#undef V11
#undef TWO
#undef PAIR
#undef STRIDE
#undef CLEAR_UPPER_HALVES
#define V0  Y0
#define V8  Y8
#define V10 Y10
#define V11 Y11
#define TWO(step, at, v) step(at, v, Y8, Y9, Y10)
#define PAIR(step)   TWO(step, 0, Y0)
#define STRIDE(step) PAIR(step); TWO(step, 32, Y1); TWO(step, 64, Y2); TWO(step, 96, Y3)
#define CLEAR_UPPER_HALVES VZEROUPPER

TEXT checkVPCLMULQDQ<>(SB), NOSPLIT, $0-48
#include "frames_amd64.h"

#define SEAL
TEXT sealVPCLMULQDQ<>(SB), NOSPLIT, $0-65
#include "frames_amd64.h"

#undef SEAL

// The same, with vectors of four blocks for the strides of a long payload.
#undef MOVE
#undef ADD
#undef V11
#undef STRIDE
#undef LOAD_STRIDE_WEIGHT
#undef NARROW_SUM
#define MOVE VMOVDQU64
#define ADD(a, b, sum) VPTERNLOGD $0x96, a, b, sum
#define V11 Z11
#define STRIDE(step) step(0, Z0, Z8, Z9, Z10); step(64, Z1, Z8, Z9, Z10)
#define LOAD_STRIDE_WEIGHT VBROADCASTI32X4 ·folding+foldConstants_stride(SB), Z11
#define NARROW_SUM VEXTRACTI64X4 $1, Z10, Y0; VPXOR Y0, Y10, Y10

TEXT checkWidest<>(SB), NOSPLIT, $0-48
#include "frames_amd64.h"

#define SEAL
TEXT sealWidest<>(SB), NOSPLIT, $0-65
#include "frames_amd64.h"

// DISPATCH sets the other registers, given ipStart in R10 and ipSize in R11, and jumps to the loop for this processor.
#define DISPATCH(portable, avx, avx512, vpclmulqdq, widest) \
	LEAQ    ·folding+foldConstants_weights+const_weightsSize(SB), R8 \
	LEAQ    ·foldMasks(SB), R14                  \
	LEAQ    (4*foldMask__size)(R14), AX          \
	CMPQ    R11, $const_ipv6Size                 \
	CMOVQEQ AX, R14                              \
	ADDQ    $(4*foldMask__size), AX              \
	TESTQ   R10, R10                             \
	CMOVQMI AX, R14                              \
	ADDQ    $const_Size, R10                     \
	ADDQ    $const_variantSpan, R11              \
	CMPB    ·instructions(SB), $const_withBoth   \
	JNE     2(PC)                                \
	JMP     widest(SB)                           \
	CMPB    ·instructions(SB), $const_withAVX512 \
	JNE     2(PC)                                \
	JMP     avx512(SB)                           \
	JCS     2(PC)                                \
	JMP     vpclmulqdq(SB)                       \
	CMPB    ·instructions(SB), $const_withAVX    \
	JNE     2(PC)                                \
	JMP     avx(SB)                              \
	JMP     portable(SB)

// func seal(frames, payloads [][]byte, ipStart, ipSize int) (inOnePass bool)
TEXT ·seal(SB), NOSPLIT, $0-65
	MOVQ frames_base+0(FP), R12
	MOVQ frames_len+8(FP), R13
	MOVQ ipStart+48(FP), R10
	MOVQ ipSize+56(FP), R11
	DISPATCH(·sealInTwoPasses, sealAVX<>, sealAVX512<>, sealVPCLMULQDQ<>, sealWidest<>)

// func check(frames [][]byte, ipStart, ipSize int) int
TEXT ·check(SB), NOSPLIT, $0-48
	MOVQ frames_base+0(FP), R12
	MOVQ frames_len+8(FP), R13
	MOVQ ipStart+24(FP), R10
	MOVQ ipSize+32(FP), R11
	DISPATCH(·checkPortably, checkAVX<>, checkAVX512<>, checkVPCLMULQDQ<>, checkWidest<>)

// func hasVPCLMULQDQ() bool
TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET
