package dataset

import (
	"encoding/binary"
	"fmt"
)

// An llm.c file starts with 256 int32: a magic number, a version and, if it holds
// tokens, their count.
const (
	llmcUint16 = 20240520
	llmcUint32 = 20240801
	llmcHeader = 1024
)

// llmcContents says what a file holds, by its magic number. All are named .bin, and
// lie in the same folders.
var llmcContents = map[uint32]string{
	llmcUint16: "tokens",
	llmcUint32: "tokens",
	20240326:   "model",
	20240327:   "debug state",
	20240328:   "tokenizer",
	20240522:   "multiple-choice evaluation",
	20240527:   "optimizer state",
	20240803:   "model",
}

func isLLMC(head []byte) bool {
	return len(head) >= 4 && llmcContents[binary.LittleEndian.Uint32(head)] != ""
}

func parseLLMC(head []byte) (kind TokenType, start, tokens int64, err error) {
	if len(head) < llmcHeader {
		return "", 0, 0, fmt.Errorf("it is cut off: its llm.c header ends at offset %d", len(head))
	}
	magic, version := binary.LittleEndian.Uint32(head), binary.LittleEndian.Uint32(head[4:])
	switch {
	case magic == llmcUint16 && version == 1:
		kind = Uint16
	case magic == llmcUint32 && version == 7:
		kind = Uint32
	case magic == llmcUint16 || magic == llmcUint32:
		err = fmt.Errorf("it is an llm.c file of the unknown version %d", version)
	default:
		err = fmt.Errorf("it is an llm.c %s file, not one of tokens: name the others with a glob", llmcContents[magic])
	}
	return kind, llmcHeader, int64(binary.LittleEndian.Uint32(head[8:])), err
}
