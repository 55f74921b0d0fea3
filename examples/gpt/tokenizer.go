package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"maps"

	"github.com/pkoukk/tiktoken-go"
	vocabularies "github.com/pkoukk/tiktoken-go-loader"

	"github.com/cairn/cairn/loader"
)

// wordPattern is how GPT-2 cuts text into the pieces within which bytes are merged.
const wordPattern = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// A tokenizer is GPT-2's byte-pair encoding, stopped after its first merges. Those
// are a whole encoding themselves, since a merge builds only on earlier ones. The
// last token ends a document.
type tokenizer struct {
	ranks map[string]int
	bpe   *tiktoken.Tiktoken
}

// newTokenizer returns a tokenizer of that many tokens. With 50,257 it is GPT-2's own.
func newTokenizer(size int) (*tokenizer, error) {
	ranks, err := vocabularies.NewOfflineLoader().LoadTiktokenBpe("r50k_base.tiktoken")
	if err != nil {
		return nil, err
	}
	if size <= 256 || size > len(ranks)+1 {
		return nil, fmt.Errorf("a vocabulary has 257 to %d tokens, not %d", len(ranks)+1, size)
	}
	maps.DeleteFunc(ranks, func(_ string, rank int) bool { return rank >= size-1 })
	core, err := tiktoken.NewCoreBPE(ranks, map[string]int{tiktoken.ENDOFTEXT: size - 1}, wordPattern)
	if err != nil {
		return nil, err
	}
	return &tokenizer{ranks, tiktoken.NewTiktoken(core, nil, nil)}, nil
}

func (t *tokenizer) encode(_ loader.Sample, document string) ([]int32, error) {
	var tokens []int32
	for _, token := range t.bpe.EncodeOrdinary(document) {
		tokens = append(tokens, int32(token))
	}
	return append(tokens, int32(len(t.ranks))), nil
}

// file returns the vocabulary as Python's tiktoken loads it.
func (t *tokenizer) file() []byte {
	lines := make([][]byte, len(t.ranks))
	for piece, rank := range t.ranks {
		lines[rank] = fmt.Appendf(nil, "%s %d\n", base64.StdEncoding.EncodeToString([]byte(piece)), rank)
	}
	return bytes.Join(lines, nil)
}
