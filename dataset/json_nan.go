package dataset

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"

	"github.com/goccy/go-json"
)

// Python writes NaN, Infinity and -Infinity, which JSON lacks. Text that has them is decoded twice: with
// null in their place, and with 1. The floats that differ between the two results are where the words
// belong. That leaves the matching of keys to fields to the decoder.

// A nonFinite is one of the three words, and its offset in a text.
type nonFinite struct {
	word  string
	value float64
	at    int
}

var nonFinites = []nonFinite{{word: "NaN", value: math.NaN()}, {word: "Infinity", value: math.Inf(1)}, {word: "-Infinity", value: math.Inf(-1)}}

// findNonFinite returns the words that lie outside of strings, in order.
func findNonFinite(text []byte) (found []nonFinite) {
	for i := 0; i < len(text); i++ {
		if bytes.IndexByte([]byte(",:[]{}"+blanks), text[i]) >= 0 {
			continue
		}
		token := text[i : i+new(valueScanner).scan(text[i:])]
		for _, n := range nonFinites {
			n.at = i
			if string(token) == n.word {
				found = append(found, n)
			}
		}
		i += len(token) - 1
	}
	return found
}

func unmarshalNonFinite[T any](text []byte, words []nonFinite, v *T) error {
	// decode replaces the marked words with 1, and the others with null.
	decode := func(marked []nonFinite) (result T, err error) {
		valid, from := make([]byte, 0, len(text)+len(words)), 0
		for _, w := range words {
			standIn := "null"
			if len(marked) > 0 && marked[0].at == w.at {
				standIn, marked = "1", marked[1:]
			}
			valid, from = append(append(valid, text[from:w.at]...), standIn...), w.at+len(w.word)
		}
		err = json.Unmarshal(append(valid, text[from:]...), &result)
		return result, err
	}
	// patch sets the floats for some occurrences of one word. Halving the list isolates the occurrences
	// whose field takes no number.
	var patch func(alike []nonFinite) error
	patch = func(alike []nonFinite) error {
		if len(alike) == 0 {
			return nil
		}
		marked, err := decode(alike)
		switch first := alike[0]; {
		case err == nil:
			_, err = patchFloats(reflect.ValueOf(v).Elem(), reflect.ValueOf(&marked).Elem(), first.value, 0)
		case len(alike) > 1:
			return cmp.Or(patch(alike[:len(alike)/2]), patch(alike[len(alike)/2:]))
		case math.IsNaN(first.value):
			return nil // It is how pandas marks a missing value of any type.
		}
		if err != nil {
			return fmt.Errorf("its %s needs a float: %w", alike[0].word, err)
		}
		return nil
	}

	var err error
	*v, err = decode(nil)
	for _, n := range nonFinites {
		if err == nil {
			err = patch(slices.DeleteFunc(slices.Clone(words), func(w nonFinite) bool { return w.word != n.word }))
		}
	}
	return err
}

// maxDepth is the decoder's limit. Only a cycle that an UnmarshalJSON method has built goes deeper.
const maxDepth = 10_000

// patchFloats finds the finite floats of v that differ in marked, and sets them to value. It reports
// whether it found any.
func patchFloats(v, marked reflect.Value, value float64, depth int) (set bool, err error) {
	// each patches a part of v. A part that cannot be set in place is copied, patched and passed to
	// putBack.
	each := func(part, marked reflect.Value, putBack func(reflect.Value)) {
		if putBack != nil {
			settable := reflect.New(marked.Type()).Elem()
			if part.IsValid() {
				settable.Set(part)
			}
			part = settable
		}
		if err != nil {
			return
		}
		var changed bool
		changed, err = patchFloats(part, marked, value, depth+1)
		if changed && putBack != nil {
			putBack(part)
		}
		set = set || changed
	}
	switch kind := v.Kind(); {
	case depth > maxDepth:
		return false, errors.New("the value is nested too deeply")
	case v.CanFloat() && (v.Float() == marked.Float() || math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
	case v.CanFloat() && v.CanSet():
		v.SetFloat(value)
		return true, nil
	case (v.CanFloat() || v.CanInt() || v.CanUint()) && !v.Equal(marked):
		return false, fmt.Errorf("it cannot be stored in a field of the type %s", v.Type())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			each(v.Field(i), marked.Field(i), nil)
		}
	case (kind == reflect.Slice || kind == reflect.Array) && v.Len() == marked.Len(): // Raw JSON differs in length.
		for i := range v.Len() {
			each(v.Index(i), marked.Index(i), nil)
		}
	case !v.CanSet():
	case kind == reflect.Map && v.Len() == marked.Len():
		for key, element := range marked.Seq2() {
			each(v.MapIndex(key), element, func(e reflect.Value) { v.SetMapIndex(key, e) })
		}
	case kind == reflect.Pointer && !marked.IsNil():
		each(v.Elem(), marked.Elem(), func(e reflect.Value) { v.Set(e.Addr()) })
	case kind == reflect.Interface && !marked.IsNil() && (v.IsNil() || v.Elem().Type() == marked.Elem().Type()):
		each(v.Elem(), marked.Elem(), v.Set)
	}
	return set, err
}
