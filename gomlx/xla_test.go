//go:build xla

package gomlx_test

import (
	"os"
	"sync"

	"github.com/gomlx/compute"
	"github.com/gomlx/go-xla/compute/xla"
)

// The tests train on the PJRT plugin at this path. See make integration-xla.
const pluginVariable = "CAIRN_XLA_PLUGIN"

func init() {
	backend = sync.OnceValue(func() compute.Backend { return must(xla.New(os.Getenv(pluginVariable))) })
}
