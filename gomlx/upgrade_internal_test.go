package gomlx

import (
	"testing"

	"github.com/cairn/cairn/checkpoint"
	"github.com/cairn/cairn/internal/testutil"
)

func TestAnUpgradeFlattensOutputsButNoEnsemble(t *testing.T) {
	loaded := stash{
		"/one/dense/weights": {Shape: []int{8, 2, 4}}, "/one/dense/biases": {Shape: []int{2, 4}},
		"/many/fnn_output_layer/weights": {Shape: []int{3, 8, 1}}, "/many/fnn_output_layer/biases": {Shape: []int{3, 1}},
	}
	_, err := upgradeVariables(nil, loaded)
	testutil.Must(t, err)
	testutil.Equal(t, loaded["/one/dense/weights"].Shape, []int{8, 8})
	testutil.Equal(t, loaded["/many/fnn_output_layer/weights"].Shape, []int{3, 8, 1})
}

func TestACountInHalfPrecisionIsRefused(t *testing.T) {
	_, err := convertCount(checkpoint.RawTensor{Data: make([]byte, 8)}, checkpoint.BF16)
	testutil.WantError(t, err, "stand still")
}

func TestRespellingAScopeRaisesNoVersion(t *testing.T) {
	vs := variables{opts: Options{Versions: map[string]int{"head/": 1}}, versions: map[string]int{"/head": 1}}
	testutil.Equal(t, vs.renewed(nil)("/head/weights"), false)
}
