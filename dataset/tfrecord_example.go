package dataset

import (
	"errors"
	"fmt"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// A TFFeature is a list within a tf.train.Example. At most one of its fields is set.
type TFFeature struct {
	Bytes  [][]byte
	Floats []float32
	Ints   []int64
}

var errNotExample = errors.New("it has other fields")

// ParseTFExample decodes a tf.train.Example into its features, whose bytes share the
// memory of payload. A SequenceExample is an error.
func ParseTFExample(payload []byte) (map[string]TFFeature, error) {
	features := make(map[string]TFFeature)
	err := eachMessage(payload, func(all []byte) error {
		return eachMessage(all, func(entry []byte) error {
			name, feature, err := parseFeatureEntry(entry)
			features[name] = feature
			return err
		})
	})
	if err != nil {
		return nil, fmt.Errorf("dataset: the record is not a tf.train.Example: %w", err)
	}
	return features, nil
}

func parseFeatureEntry(entry []byte) (name string, f TFFeature, err error) {
	err = eachField(entry, func(number protowire.Number, kind protowire.Type, value []byte) error {
		switch {
		case kind != protowire.BytesType || number > 2:
			return errNotExample
		case number == 1:
			name = string(value)
			return nil
		}
		return eachField(value, f.addList)
	})
	return name, f, err
}

// addList takes the values of a list, whose numbers may be packed or not.
func (f *TFFeature) addList(list protowire.Number, kind protowire.Type, values []byte) error {
	if kind != protowire.BytesType {
		return errNotExample
	}
	return eachField(values, func(number protowire.Number, kind protowire.Type, value []byte) error {
		packed := kind == protowire.BytesType
		switch {
		case number == 1 && list == 1 && packed:
			f.Bytes = append(f.Bytes, value)
			return nil
		case number == 1 && list == 2 && (packed || kind == protowire.Fixed32Type):
			return unpack(value, protowire.ConsumeFixed32, func(bits uint32) { f.Floats = append(f.Floats, math.Float32frombits(bits)) })
		case number == 1 && list == 3 && (packed || kind == protowire.VarintType):
			return unpack(value, protowire.ConsumeVarint, func(n uint64) { f.Ints = append(f.Ints, int64(n)) })
		}
		return errNotExample
	})
}

func unpack[N any](data []byte, consume func([]byte) (N, int), add func(N)) error {
	for len(data) > 0 {
		value, n := consume(data)
		if n < 0 {
			return protowire.ParseError(n)
		}
		add(value)
		data = data[n:]
	}
	return nil
}

// eachMessage visits the values of a message whose one field, number 1, holds messages.
func eachMessage(message []byte, visit func([]byte) error) error {
	return eachField(message, func(number protowire.Number, kind protowire.Type, value []byte) error {
		if number != 1 || kind != protowire.BytesType {
			return errNotExample
		}
		return visit(value)
	})
}

// eachField visits the fields of a message. A value comes without its length.
func eachField(message []byte, visit func(protowire.Number, protowire.Type, []byte) error) error {
	for len(message) > 0 {
		number, kind, n := protowire.ConsumeTag(message)
		if n < 0 {
			return protowire.ParseError(n)
		}
		message = message[n:]
		if kind == protowire.StartGroupType {
			return errNotExample
		}
		n = protowire.ConsumeFieldValue(number, kind, message)
		if n < 0 {
			return protowire.ParseError(n)
		}
		value := message[:n:n]
		message = message[n:]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if err := visit(number, kind, value); err != nil {
			return err
		}
	}
	return nil
}
