package datasets

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/loader"
)

// A jsonSet is a set whose samples are turned into JSON.
type jsonSet[T any] struct {
	*dataset.Set[T]
	encode func(T) (json.RawMessage, error)
}

func asJSON[T any](s *dataset.Set[T], encode func(T) (json.RawMessage, error)) samples {
	return jsonSet[T]{s, encode}
}

func (s jsonSet[T]) Get(ctx context.Context, id int64) (json.RawMessage, error) {
	return s.convert(id, func() (T, error) { return s.Set.Get(ctx, id) })
}

func (s jsonSet[T]) convert(id int64, get func() (T, error)) (json.RawMessage, error) {
	sample, err := get()
	if err != nil {
		return nil, err
	}
	text, err := s.encode(sample)
	if err != nil {
		return nil, fmt.Errorf("sample %d: %w", id, err)
	}
	return text, nil
}

func (s jsonSet[T]) OpenShard(ctx context.Context, shard int, skip int64) (loader.ShardReader[json.RawMessage], error) {
	r, err := s.Set.OpenShard(ctx, shard, skip)
	return jsonReader[T]{r, s}, err
}

type jsonReader[T any] struct {
	loader.ShardReader[T]
	set jsonSet[T]
}

func (r jsonReader[T]) Next() (int64, decoder, error) {
	id, decode, err := r.ShardReader.Next()
	return id, func() (json.RawMessage, error) { return r.set.convert(id, decode) }, err
}

func marshal[T any](v T) (json.RawMessage, error) {
	var text bytes.Buffer
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return text.Bytes(), err
}

func objectOf[V any](fields map[string]V, encode func(V) (json.RawMessage, error)) (_ json.RawMessage, err error) {
	object := make(map[string]json.RawMessage, len(fields))
	for name, value := range fields {
		if object[name], err = encode(value); err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
	}
	return marshal(object)
}

// A blob is shown as a string if it is text, and otherwise as {"base64": …}.
type blob []byte

func (b blob) MarshalJSON() ([]byte, error) {
	if utf8.Valid(b) && !bytes.ContainsFunc(b, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) }) {
		return marshal(string(b))
	}
	return marshal(map[string][]byte{"base64": b})
}

// A float is shown as a string if it is not finite.
type float[F float32 | float64] struct{ value F }

func (f float[F]) MarshalJSON() ([]byte, error) {
	if v := float64(f.value); math.IsNaN(v) || math.IsInf(v, 0) {
		return marshal(fmt.Sprint(v))
	}
	return marshal(f.value)
}

func floatsJSON[F float32 | float64](values []F) (json.RawMessage, error) {
	return marshal(mapped(values, func(v F) float[F] { return float[F]{v} }))
}

func mapped[A, B any](list []A, f func(A) B) []B {
	out := make([]B, len(list))
	for i, a := range list {
		out[i] = f(a)
	}
	return out
}

func webSampleJSON(s dataset.WebSample) (json.RawMessage, error) {
	s.Fields["__key__"] = []byte(s.Key)
	return objectOf(s.Fields, func(b []byte) (json.RawMessage, error) { return marshal(blob(b)) })
}

// recordJSON shows a tf.train.Example as its features, and any other record as it is.
func recordJSON(record []byte) (json.RawMessage, error) {
	features, err := dataset.ParseTFExample(record)
	if err != nil || len(features) == 0 {
		return marshal(blob(record))
	}
	return objectOf(features, func(f dataset.TFFeature) (json.RawMessage, error) {
		switch {
		case f.Ints != nil:
			return marshal(f.Ints)
		case f.Floats != nil:
			return floatsJSON(f.Floats)
		}
		return marshal(mapped(f.Bytes, func(b []byte) blob { return b }))
	})
}

func fieldJSON(f dataset.MDSField) (json.RawMessage, error) {
	if f.Encoding == "json" && json.Valid(f.Data) {
		return f.Data, nil
	}
	if values, shape, err := dataset.MDSNumbers[int64](f); err == nil {
		return arrayJSON(values, shape)
	}
	if values, shape, err := dataset.MDSNumbers[uint64](f); err == nil {
		return arrayJSON(values, shape)
	}
	values, shape, err := dataset.MDSNumbers[float64](f)
	switch {
	case err == nil:
		return arrayJSON(mapped(values, func(v float64) float[float64] { return float[float64]{v} }), shape)
	case strings.HasPrefix(f.Encoding, "ndarray"):
		return nil, err
	}
	return marshal(blob(f.Data))
}

func arrayJSON[N any](values []N, shape []int) (json.RawMessage, error) {
	switch len(shape) {
	case 0:
		return marshal(values[0])
	case 1:
		return marshal(values)
	}
	return marshal(struct {
		Shape  []int `json:"shape"`
		Values []N   `json:"values"`
	}{shape, values})
}
