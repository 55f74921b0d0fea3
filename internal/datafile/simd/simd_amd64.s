#include "textflag.h"

// func widenBlocks(tokens *int32, raw *byte, blocks int)
TEXT ·widenBlocks(SB), NOSPLIT, $0-24
	MOVQ tokens+0(FP), DI
	MOVQ raw+8(FP), SI
	MOVQ blocks+16(FP), CX

block:
	VPMOVZXWD (SI), Y0
	VPMOVZXWD 16(SI), Y1
	VMOVDQU   Y0, (DI)
	VMOVDQU   Y1, 32(DI)
	ADDQ      $32, SI
	ADDQ      $64, DI
	DECQ      CX
	JNZ       block
	VZEROUPPER
	RET

// func Prefetch(address uintptr, size int)
TEXT ·Prefetch(SB), NOSPLIT, $0-16
	MOVQ       address+0(FP), SI
	MOVQ       size+8(FP), CX
	PREFETCHT0 -1(SI)(CX*1)

line:
	PREFETCHT0 (SI)
	ADDQ       $64, SI
	SUBQ       $64, CX
	JG         line
	RET
