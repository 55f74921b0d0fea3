package arrow

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/cairn/cairn/dataset/internal/columnar"
)

// A schema is how samples are made from the files that have it.
type schema struct {
	header []byte // of its message
	root   *columnar.Node
	nodes  int // whose IDs count from 0
	plan   *columnar.Plan
	wanted map[*columnar.Node]bool // the plan's leaves
}

// schemas are those of a set, of which most files share one. It is safe for concurrent use.
type schemas struct {
	selection *columnar.Selection

	mu    sync.Mutex
	known map[string]*schema
}

func (all *schemas) of(header []byte) (*schema, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if s := all.known[string(header)]; s != nil {
		return s, nil
	}
	r, err := ipc.NewReaderFromMessageReader(&messages{{header: header}})
	if err != nil {
		return nil, columnar.Damaged("%w", err)
	}
	s := &schema{header: header, wanted: make(map[*columnar.Node]bool)}
	s.root = s.addStruct(columnar.Node{}, r.Schema().Fields())
	if s.plan, err = all.selection.Plan(s.root); err != nil {
		return nil, err
	}
	for _, leaf := range s.plan.Leaves {
		s.wanted[leaf] = true
	}
	all.known[string(header)] = s
	return s, nil
}

// reads reports whether the plan has a leaf in or below a node.
func (s *schema) reads(n *columnar.Node) bool {
	return s.wanted[n] || slices.ContainsFunc(n.Fields, s.reads)
}

func (s *schema) number(n columnar.Node) *columnar.Node {
	n.ID = s.nodes
	s.nodes++
	return &n
}

func (s *schema) addStruct(n columnar.Node, fields []arrow.Field) *columnar.Node {
	n.Shape = columnar.Struct
	for _, f := range fields {
		n.Fields = append(n.Fields, s.add(n.Field(f.Name), f))
	}
	return s.number(n)
}

// add returns the node of a field, whose name and path n has. An extension type, such as Hugging Face's
// Array2D, is read as it is stored.
func (s *schema) add(n columnar.Node, f arrow.Field) *columnar.Node {
	n.Nullable = true // Writers put nulls even in fields that are not nullable.
	t := f.Type
	extension, _ := f.Metadata.GetValue(ipc.ExtensionTypeKeyName)
	if e, ok := t.(arrow.ExtensionType); ok { // The program has registered it.
		t, extension = e.StorageType(), e.ExtensionName()
	}
	switch t := t.(type) {
	case *arrow.StructType:
		return s.addStruct(n, t.Fields())
	case *arrow.MapType:
		key, value := t.KeyField(), t.ItemField()
		n.Shape, key.Name, value.Name = columnar.Map, "key", "value"
		n.Fields = []*columnar.Node{s.addStruct(n.Element(), []arrow.Field{key, value})}
		n.Fields[0].Fields[0].Nullable = false
	case arrow.ListLikeType:
		n.Shape = columnar.List
		n.Fields = []*columnar.Node{s.add(n.Element(), t.ElemField())}
	case *arrow.DictionaryType:
		n.Scalar = scalarOf(t.ValueType)
	default:
		n.Scalar = scalarOf(t)
		if extension == "arrow.uuid" && n.Width == 16 {
			n.Type, n.Kind = "uuid", columnar.UUID
		}
	}
	return s.number(n)
}

// scalarOf gives one name to types that differ only in how they are stored.
func scalarOf(t arrow.DataType) columnar.Scalar {
	s := columnar.Scalar{Type: t.Name()}
	if fixed, ok := t.(arrow.FixedWidthDataType); ok {
		s.Width = fixed.BitWidth() / 8
	}
	if timed, ok := t.(arrow.TemporalWithUnit); ok {
		s.Unit = timed.TimeUnit().Multiplier()
	}
	switch id := t.ID(); {
	case id == arrow.NULL:
		s.Kind = columnar.Null
	case id == arrow.BOOL:
		s.Kind, s.Width = columnar.Boolean, 1
	case arrow.IsSignedInteger(id):
		s.Kind = columnar.Signed
	case arrow.IsUnsignedInteger(id):
		s.Kind = columnar.Unsigned
	case id == arrow.FLOAT16 || id == arrow.FLOAT32 || id == arrow.FLOAT64:
		s.Kind = columnar.Float
	case id == arrow.STRING || id == arrow.LARGE_STRING || id == arrow.STRING_VIEW:
		s.Type, s.Kind = "string", columnar.Text
	case id == arrow.BINARY || id == arrow.LARGE_BINARY || id == arrow.BINARY_VIEW || id == arrow.FIXED_SIZE_BINARY:
		s.Type, s.Kind = "binary", columnar.Blob
	case id == arrow.DATE32:
		s.Type, s.Kind = "date", columnar.Date
	case id == arrow.DATE64:
		s.Type, s.Kind, s.Unit = "date", columnar.Date, time.Millisecond
	case id == arrow.TIME32 || id == arrow.TIME64:
		s.Type, s.Kind = fmt.Sprintf("time[%v]", s.Unit), columnar.TimeOfDay
	case id == arrow.DURATION:
		s.Type, s.Kind = fmt.Sprintf("duration[%v]", s.Unit), columnar.Duration
	}
	switch t := t.(type) {
	case *arrow.TimestampType:
		s.UTC = t.TimeZone != ""
		s.Type, s.Kind = fmt.Sprintf("timestamp[%v, utc=%t]", s.Unit, s.UTC), columnar.Timestamp
	case arrow.DecimalType:
		s.Type, s.Scale = fmt.Sprintf("decimal(%d,%d)", t.GetPrecision(), t.GetScale()), int(t.GetScale())
		if s.Scale >= 0 && s.Scale <= columnar.MaxDigits {
			s.Kind = columnar.Decimal
		}
	}
	return s
}
