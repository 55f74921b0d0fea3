//go:build integration

package libcuda_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"github.com/cairn/cairn/internal/cuda/fakedriver"
	"github.com/cairn/cairn/internal/cuda/libcuda"
	"github.com/cairn/cairn/internal/testutil"
)

var cTypes = map[reflect.Type]string{
	reflect.TypeFor[byte]():                "char",
	reflect.TypeFor[int32]():               "int",
	reflect.TypeFor[uint32]():              "unsigned int",
	reflect.TypeFor[unsafe.Pointer]():      "void*",
	reflect.TypeFor[libcuda.Size]():        "size_t",
	reflect.TypeFor[libcuda.Result]():      "CUresult",
	reflect.TypeFor[libcuda.Device]():      "CUdevice",
	reflect.TypeFor[libcuda.DevicePtr]():   "CUdeviceptr",
	reflect.TypeFor[libcuda.Context]():     "CUcontext",
	reflect.TypeFor[libcuda.Stream]():      "CUstream",
	reflect.TypeFor[libcuda.Event]():       "CUevent",
	reflect.TypeFor[libcuda.Module]():      "CUmodule",
	reflect.TypeFor[libcuda.Function]():    "CUfunction",
	reflect.TypeFor[libcuda.CaptureMode](): "CUstreamCaptureMode",
}

func cType(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		return cType(t.Elem()) + "*"
	}
	return cTypes[t]
}

// compile runs the C compiler on cuda.h and the lines after it.
func compile(t *testing.T, mode string, lines ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "check.c")
	testutil.Must(t, os.WriteFile(path, []byte("#include <cuda.h>\n"+strings.Join(lines, "\n")+"\n"), 0o666))
	return fakedriver.CC(t, mode, path)
}

// The header's macros rename a function to its current version, so the
// preprocessed header does not declare an outdated symbol at all.
func TestFunctionsMatchTheHeader(t *testing.T) {
	var (
		header    = compile(t, "-E")
		prototype = regexp.MustCompile(`CUresult\s+(\w+)\(([^)]*)\);`)
		parameter = regexp.MustCompile(`(?:const )?(\w[\w ]*?) *(\**) *\b\w+\s*(?:,|$)`)
		declared  = make(map[string][]string)
	)
	for _, function := range prototype.FindAllStringSubmatch(header, -1) {
		for _, p := range parameter.FindAllStringSubmatch(function[2], -1) {
			declared[function[1]] = append(declared[function[1]], p[1]+p[2])
		}
	}
	testutil.Equal(t, declared["cuMemAlloc"], nil)

	for field := range reflect.TypeFor[libcuda.API]().Fields() {
		symbol := field.Tag.Get("symbol")
		t.Run(symbol, func(t *testing.T) {
			var bound []string
			for in := range field.Type.Ins() {
				bound = append(bound, cType(in))
			}
			testutil.Equal(t, bound, declared[symbol])
			// Functions with the same parameters could still be mixed up.
			testutil.Equal(t, strings.HasSuffix(strings.TrimSuffix(symbol, "_v2"), field.Name), true)
		})
	}
}

func TestConstantsAndSizesMatchTheHeader(t *testing.T) {
	values := map[string]int{
		"CUDA_SUCCESS":                   int(libcuda.Success),
		"CUDA_ERROR_OUT_OF_MEMORY":       int(libcuda.OutOfMemory),
		"CUDA_ERROR_STUB_LIBRARY":        int(libcuda.StubLibrary),
		"CUDA_ERROR_NO_DEVICE":           int(libcuda.NoDevice),
		"CUDA_ERROR_NOT_READY":           int(libcuda.NotReady),
		"CU_MEMHOSTALLOC_PORTABLE":       libcuda.MemHostAllocPortable,
		"CU_STREAM_CAPTURE_MODE_RELAXED": int(libcuda.CaptureRelaxed),
		"sizeof(CUstreamCaptureMode)":    int(unsafe.Sizeof(libcuda.CaptureRelaxed)),
		"CU_STREAM_NON_BLOCKING":         libcuda.StreamNonBlocking,
		"CU_EVENT_BLOCKING_SYNC":         libcuda.EventBlockingSync,
		"CU_EVENT_DISABLE_TIMING":        libcuda.EventDisableTiming,

		"(size_t)CU_STREAM_PER_THREAD": int(libcuda.StreamPerThread),
	}
	for goType, name := range cTypes {
		values["sizeof("+name+")"] = int(goType.Size())
	}
	var assertions []string
	for expression, value := range values {
		assertions = append(assertions, fmt.Sprintf(`_Static_assert(%s == %d, "Go differs");`, expression, value))
	}
	compile(t, "-fsyntax-only", assertions...)
}

func TestEverySymbolResolvesInTheStub(t *testing.T) {
	api, err := libcuda.Load(fakedriver.Stub(t))
	testutil.Must(t, err)
	for field, fn := range reflect.ValueOf(api).Elem().Fields() {
		var args []reflect.Value
		for in := range field.Type.Ins() {
			args = append(args, reflect.Zero(in))
		}
		err, _ := reflect.TypeAssert[error](fn.Call(args)[0])
		testutil.WantError(t, err, field.Tag.Get("symbol"), "CUDA_ERROR_STUB_LIBRARY")
	}
}
