package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
)

func TestJSONCannotCommandATerminal(t *testing.T) {
	const name = "é\u009b2J\u202e\U000e0041\x7f"
	var out strings.Builder
	testutil.Must(t, copyJSON(&out, strings.NewReader("\""+name+"\"\r\n")))
	testutil.Equal(t, out.String(), `"é\u009b2J\u202e\udb40\udc41\u007f"`+"\n")
	var back string
	testutil.Must(t, json.Unmarshal([]byte(out.String()), &back))
	testutil.Equal(t, back, name)
}

func TestLongValuesAreCutVisibly(t *testing.T) {
	text := func(value string) string {
		return valueText(inspect.Item{Kind: catalog.JSON, Bytes: 2048, Value: []byte(value)})
	}
	fits := `"` + strings.Repeat("é", valueWidth-2) + `"`
	testutil.Equal(t, text(fits), fits)
	testutil.Equal(t, text("["+fits+"]"), "["+strings.TrimSuffix(fits, `"`)+"… (2.0 KiB; --value prints it all)")
	testutil.Equal(t, text(""), "(2.0 KiB; --value prints it all)")
}
