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

// func orSums(data *byte, blocks int, mask, add uint64) uint64
TEXT ·orSums(SB), NOSPLIT, $0-40
	MOVQ         data+0(FP), SI
	MOVQ         blocks+8(FP), CX
	VPBROADCASTQ mask+16(FP), Y1
	VPBROADCASTQ add+24(FP), Y2
	VPXOR        Y0, Y0, Y0

block:
	VPAND  (SI), Y1, Y3
	VPAND  32(SI), Y1, Y4
	VPADDQ Y2, Y3, Y3
	VPADDQ Y2, Y4, Y4
	VPOR   Y3, Y4, Y3
	VPOR   Y3, Y0, Y0
	ADDQ   $64, SI
	DECQ   CX
	JNZ    block

	VEXTRACTI128 $1, Y0, X1
	VPOR         X1, X0, X0
	VPSRLDQ      $8, X0, X1
	VPOR         X1, X0, X0
	VMOVQ        X0, ret+32(FP)
	VZEROUPPER
	RET

// byPlane sorts the bytes of four floats by their plane, and byHalf then pairs those of two such lanes.
DATA  byPlane<>+0(SB)/8, $0x0d0905010c080400
DATA  byPlane<>+8(SB)/8, $0x0f0b07030e0a0602
GLOBL byPlane<>(SB), RODATA|NOPTR, $16
DATA  byHalf<>+0(SB)/8, $0x0703060205010400
GLOBL byHalf<>(SB), RODATA|NOPTR, $8

// SPLIT8 loads eight floats, rotates their upper halves, and leaves a word for each plane.
#define SPLIT8(from, Y) \
	VMOVDQU  from, Y         \
	VPSLLW   $1, Y, Y4       \
	VPSRLW   $15, Y, Y5      \
	VPOR     Y4, Y5, Y4      \
	VPBLENDW $0xaa, Y4, Y, Y \
	VPSHUFB  Y8, Y, Y        \
	VPERMD   Y, Y9, Y

// func splitBlocks(planes, floats *byte, count, blocks int)
TEXT ·splitBlocks(SB), NOSPLIT, $0-32
	MOVQ           planes+0(FP), DI
	MOVQ           floats+8(FP), SI
	MOVQ           count+16(FP), AX
	MOVQ           blocks+24(FP), CX
	LEAQ           (AX)(AX*2), BX
	VBROADCASTI128 byPlane<>(SB), Y8
	VPMOVZXBD      byHalf<>(SB), Y9

block:
	SPLIT8((SI), Y0)
	SPLIT8(32(SI), Y1)
	SPLIT8(64(SI), Y2)
	SPLIT8(96(SI), Y3)
	VPUNPCKLQDQ Y1, Y0, Y4
	VPUNPCKHQDQ Y1, Y0, Y5
	VPUNPCKLQDQ Y3, Y2, Y6
	VPUNPCKHQDQ Y3, Y2, Y7
	VPERM2I128  $0x20, Y6, Y4, Y0
	VPERM2I128  $0x20, Y7, Y5, Y1
	VPERM2I128  $0x31, Y6, Y4, Y2
	VPERM2I128  $0x31, Y7, Y5, Y3
	VMOVDQU     Y0, (DI)
	VMOVDQU     Y1, (DI)(AX*1)
	VMOVDQU     Y2, (DI)(AX*2)
	VMOVDQU     Y3, (DI)(BX*1)
	ADDQ        $128, SI
	ADDQ        $32, DI
	DECQ        CX
	JNZ         block
	VZEROUPPER
	RET
