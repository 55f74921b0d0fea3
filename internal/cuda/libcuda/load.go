package libcuda

import (
	"fmt"
	"reflect"
	"runtime"

	"github.com/ebitengine/purego"
)

// Name is the driver's library, as the dynamic loader knows it.
const Name = "libcuda.so.1"

// Load binds the library of that name or path. It calls none of its functions,
// and never unloads it: the driver starts threads that it cannot stop.
func Load(library string) (*API, error) {
	if runtime.GOOS != "linux" {
		return nil, fmt.Errorf("the driver needs Linux, and this is %s", runtime.GOOS)
	}
	// The loader keeps the text of its last error by thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	api := new(API)
	for field, fn := range reflect.ValueOf(api).Elem().Fields() {
		symbol := field.Tag.Get("symbol")
		address, err := purego.Dlsym(handle, symbol)
		if err != nil {
			return nil, fmt.Errorf("the driver is too old: %w", err)
		}
		fn.Set(reflect.MakeFunc(field.Type, func(args []reflect.Value) []reflect.Value {
			err := api.check(symbol, call(address, args))
			return []reflect.Value{reflect.ValueOf(&err).Elem()}
		}))
	}
	return api, nil
}

// call calls a C function whose parameters are integers and pointers. What those
// point to cannot move: the arguments of a func value escape to the heap.
func call(address uintptr, args []reflect.Value) Result {
	words := make([]uintptr, len(args))
	for i, arg := range args {
		switch {
		case arg.CanInt():
			words[i] = uintptr(arg.Int())
		case arg.CanUint():
			words[i] = uintptr(arg.Uint())
		default:
			words[i] = arg.Pointer()
		}
	}
	result, _, _ := purego.SyscallN(address, words...)
	runtime.KeepAlive(args)
	return Result(result)
}
