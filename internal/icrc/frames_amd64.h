// The loop over frames. icrc_amd64.s includes it several times, and explains its registers and macros.

	LOAD_STRIDE_WEIGHT
	VMOVDQU ·folding+foldConstants_barrett(SB), X12
#ifdef SEAL
	MOVQ    payloads_base+24(FP), R15 // Only now: in a plugin, reading a global changes R15.
#endif
	TESTQ   R13, R13
	JEQ     done

frame:
	MOVQ  8(R12), CX
	MOVQ  (R12), SI
	LEAQ  -const_Size(SI)(CX*1), SI
	MOVQ  R10, AX
	SUBQ  CX, AX          // At the IP header.
	LEAQ  (AX)(R11*1), BX // After the variant fields.
	TESTB $3, AX
	JNE   unfit
	CMPQ  BX, $-const_maxRest
	JCS   unfit           // Too long or, as this is unsigned, too short.
	MOVL  AX, DX
	ANDL  $(const_blockSize-1), DX // The lead.
	SUBQ  DX, AX
	IMULL $(foldMask__size/4), DX
	LEAQ  foldMask_ones(R14)(DX*1), DI
	SUBQ  AX, DI

	// The blocks before BX are read from the frame and masked. Those from CX on are read from R9.
#ifdef SEAL
	MOVQ  8(R15), CX
	TESTQ CX, CX
	JEQ   inPlace
	TESTB $3, CX
	JNE   unfit
	ADDQ  CX, BX
	CMPQ  BX, $-const_maxHeaders
	JCS   unfit
	MOVQ  (R15), R9
	ADDQ  CX, R9
	NEGQ  CX
	MOVQ  CX, BX
	ANDQ  $-const_blockSize, BX
#else
	ADDQ  $(const_blockSize-1), BX
	ANDQ  $-const_blockSize, BX
	MOVQ  SI, R9
#endif

headers:
	VPXOR X10, X10, X10
	PAIR(HEADER)
	VPXOR foldMask_flip(R14)(DX*1), V0, V0
	PAIR(WEIGH)
	ADDQ  $const_pairSize, AX
	LEAQ  -const_blockSize(BX), DX
	CMPQ  AX, DX
	JGE   lastHeader

headerPair:
	PAIR(HEADER)
	PAIR(WEIGH)
	ADDQ $const_pairSize, AX
	CMPQ AX, DX
	JLT  headerPair

lastHeader:
	JNE  payload
	HEADER(0, X0, X8, X9, X10)
	WEIGH_BLOCK
	ADDQ $const_blockSize, AX

payload:
#ifdef SEAL
	CMPQ AX, CX
	JNE  seam
#endif

blocks:
	CMPQ AX, $(-2*const_strideSize)
	JLE  long

short:
	CMPQ AX, $-const_blockSize
	JGE  lastBlock

pair:
	PAIR(LOAD)
#ifdef SEAL
	PAIR(STORE)
#endif
	PAIR(WEIGH)
	ADDQ $const_pairSize, AX
	CMPQ AX, $-const_blockSize
	JLT  pair

lastBlock:
	JNE reduce
	LOAD(0, X0, X8, X9, X10)
#ifdef SEAL
	STORE(0, X0, X8, X9, X10)
#endif
	WEIGH_BLOCK

reduce:
#ifdef WIDE
	VEXTRACTI128 $1, Y10, X0
	VPXOR        X0, X10, X10
#endif
	// Barrett's method: the sum has 96 bits, of which the upper 64 give the quotient.
	VPCLMULQDQ $0x00, X12, X10, X0
	VPCLMULQDQ $0x10, X12, X0, X0
	VPXOR      X10, X0, X0
	VPEXTRD    $2, X0, AX
	NOTL       AX
#ifdef SEAL
	MOVL AX, (SI)
	ADDQ $SLICE_SIZE, R15
#else
	CMPL AX, (SI)
	JNE  done
#endif
	ADDQ $SLICE_SIZE, R12
	DECQ R13
	JNE  frame

done:
	CLEAR_UPPER_HALVES
#ifdef SEAL
	MOVB $1, inOnePass+64(FP)
#else
	MOVQ frames_len+8(FP), AX
	SUBQ R13, AX
	MOVQ AX, ret+40(FP)
#endif
	RET

unfit:
	CLEAR_UPPER_HALVES
#ifdef SEAL
	JMP ·sealInTwoPasses(SB)
#else
	JMP ·checkPortably(SB)
#endif

long:
	// AX stays at the stride that the registers hold. BX and CX point at the next.
	STRIDE(LOAD)
	LEAQ const_strideSize(R9)(AX*1), BX
#ifdef SEAL
	CMPQ R9, SI
	JEQ  carry
	STRIDE(STORE)
	LEAQ const_strideSize(SI)(AX*1), CX

carryAndCopy:
	STRIDE(CARRY_AND_COPY)
	SUBQ $-const_strideSize, BX
	SUBQ $-const_strideSize, CX
	SUBQ $-const_strideSize, AX
	CMPQ AX, $(-2*const_strideSize)
	JLE  carryAndCopy
	JMP  carried
#endif

carry:
	STRIDE(CARRY)
	SUBQ $-const_strideSize, BX
	SUBQ $-const_strideSize, AX
	CMPQ AX, $(-2*const_strideSize)
	JLE  carry

carried:
	STRIDE(WEIGH)
	NARROW_SUM
	SUBQ $-const_strideSize, AX
	JMP  short

#ifdef SEAL
inPlace:
	// A frame that is complete is its own source.
	ADDQ $(const_blockSize-1), BX
	ANDQ $-const_blockSize, BX
	MOVQ BX, CX
	MOVQ SI, R9
	JMP  headers

seam:
	// One block has the end of the headers and the payload's first words. It is put together in a
	// register, since loading it from the frame would have to wait for the stores of those words.
	VMOVDQU -const_blockSize(SI)(CX*1), X0

word:
	VMOVD    (R9)(CX*1), X1
	VPALIGNR $4, X0, X1, X0
	ADDQ     $4, CX
	TESTB    $(const_blockSize-1), CX
	JNE      word
	STORE(0, X0, X8, X9, X10)
	VPOR     (DI)(AX*1), X0, X0
	WEIGH_BLOCK
	MOVQ     CX, AX
	JMP      blocks
#endif
