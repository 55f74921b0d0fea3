package parquet

import (
	"fmt"
	"time"

	"github.com/parquet-go/parquet-go/deprecated"
	"github.com/parquet-go/parquet-go/format"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A scalar is the type of a leaf, and how it is stored.
type scalar struct {
	columnar.Scalar
	physical format.Type
}

var bareScalars = map[format.Type]columnar.Scalar{
	format.Boolean:           {Type: "bool", Kind: columnar.Boolean, Width: 1},
	format.Int32:             {Type: "int32", Kind: columnar.Signed, Width: 4},
	format.Int64:             {Type: "int64", Kind: columnar.Signed, Width: 8},
	format.Int96:             {Type: "timestamp[int96]", Kind: columnar.Timestamp, Width: 12},
	format.Float:             {Type: "float32", Kind: columnar.Float, Width: 4},
	format.Double:            {Type: "float64", Kind: columnar.Float, Width: 8},
	format.ByteArray:         {Type: "binary", Kind: columnar.Blob},
	format.FixedLenByteArray: {Type: "binary", Kind: columnar.Blob},
}

func scalarOf(e *format.SchemaElement) scalar {
	bare, ok := bareScalars[e.Type.V]
	s := scalar{bare, e.Type.V}
	if s.physical == format.FixedLenByteArray {
		s.Width = int(e.TypeLength.V)
		ok = s.Width > 0
	}
	if !ok {
		return scalar{Scalar: columnar.Scalar{Type: fmt.Sprintf("type %d of %d bytes", s.physical, s.Width)}}
	}
	isInteger, isBlob := s.Kind == columnar.Signed, s.Kind == columnar.Blob
	as := func(m columnar.Kind, possible bool, name string) scalar {
		s.Kind, s.Type = m, name
		if !possible {
			s.Kind, s.Type = columnar.Unreadable, fmt.Sprintf("%s stored as %v", name, s.physical)
		}
		return s
	}
	switch t := logicalType(e).(type) {
	case *format.NullType:
		return as(columnar.Null, true, "null")
	case *format.StringType, *format.EnumType, *format.JsonType:
		return as(columnar.Text, isBlob, "string")
	case *format.UUIDType:
		return as(columnar.UUID, s.Width == 16, "uuid")
	case *format.Float16Type:
		return as(columnar.Float, s.Width == 2, "float16")
	case *format.IntType:
		if t.IsSigned {
			return as(columnar.Signed, isInteger, fmt.Sprint("int", t.BitWidth))
		}
		return as(columnar.Unsigned, isInteger, fmt.Sprint("uint", t.BitWidth))
	case *format.DecimalType:
		s.Scale, s.BigEndian = int(t.Scale), isBlob
		return as(columnar.Decimal, (isInteger || isBlob) && s.Scale >= 0 && s.Scale <= columnar.MaxDigits, fmt.Sprintf("decimal(%d,%d)", t.Precision, t.Scale))
	case *format.DateType:
		return as(columnar.Date, s.physical == format.Int32, "date")
	case *format.TimeType:
		s.Unit = durationOf(t.Unit)
		return as(columnar.TimeOfDay, isInteger && s.Unit > 0, fmt.Sprintf("time[%v]", s.Unit))
	case *format.TimestampType:
		s.Unit, s.UTC = durationOf(t.Unit), t.IsAdjustedToUTC
		return as(columnar.Timestamp, s.physical == format.Int64 && s.Unit > 0, fmt.Sprintf("timestamp[%v, utc=%t]", s.Unit, s.UTC))
	}
	return s
}

func durationOf(unit format.TimeUnit) time.Duration {
	if unit.Value == nil {
		return 0
	}
	return unit.Value.Duration()
}

// logicalType also translates the annotations of older writers.
func logicalType(e *format.SchemaElement) format.LogicalTypeValue {
	if e.LogicalType.Value != nil || !e.ConvertedType.Valid {
		return e.LogicalType.Value
	}
	millis, micros := format.TimeUnit{Value: new(format.MilliSeconds)}, format.TimeUnit{Value: new(format.MicroSeconds)}
	switch t := e.ConvertedType.V; t {
	case deprecated.UTF8, deprecated.Enum, deprecated.Json:
		return new(format.StringType)
	case deprecated.Decimal:
		return &format.DecimalType{Scale: e.Scale.V, Precision: e.Precision.V}
	case deprecated.Date:
		return new(format.DateType)
	case deprecated.TimeMillis:
		return &format.TimeType{Unit: millis}
	case deprecated.TimeMicros:
		return &format.TimeType{Unit: micros}
	case deprecated.TimestampMillis:
		return &format.TimestampType{Unit: millis, IsAdjustedToUTC: true}
	case deprecated.TimestampMicros:
		return &format.TimestampType{Unit: micros, IsAdjustedToUTC: true}
	case deprecated.Uint8, deprecated.Uint16, deprecated.Uint32, deprecated.Uint64:
		return &format.IntType{BitWidth: 8 << (t - deprecated.Uint8)}
	case deprecated.Int8, deprecated.Int16, deprecated.Int32, deprecated.Int64:
		return &format.IntType{BitWidth: 8 << (t - deprecated.Int8), IsSigned: true}
	}
	return nil
}
