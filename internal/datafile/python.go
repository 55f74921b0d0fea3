package datafile

import "encoding/base64"

// PythonJSON is a sample as the Python client reads it. It differs from a json.RawMessage in that no
// value passes for another type: NaN, Infinity and -Infinity are spelt so, and bytes as by [AppendPythonBytes].
type PythonJSON []byte

// AppendPythonBytes appends the object that stands for data in [PythonJSON].
func AppendPythonBytes(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, `{"$bytes":"`...), data), `"}`...)
}
