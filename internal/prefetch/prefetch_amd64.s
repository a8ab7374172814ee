//go:build gc && !purego

#include "textflag.h"

// func write(lines []Line)
TEXT ·write(SB), NOSPLIT, $0-24
	MOVQ lines_base+0(FP), SI
	MOVQ lines_len+8(FP), CX
	JMP  test

next:
	MOVQ (SI)(CX*8), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX), which the assembler lacks

test:
	DECQ CX
	JGE  next
	RET

// func read(lines []Line)
TEXT ·read(SB), NOSPLIT, $0-24
	MOVQ lines_base+0(FP), SI
	MOVQ lines_len+8(FP), CX
	JMP  test

next:
	MOVQ       (SI)(CX*8), AX
	PREFETCHT0 (AX)

test:
	DECQ CX
	JGE  next
	RET
