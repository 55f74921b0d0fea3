package device_test

import (
	"testing"

	"github.com/cairn/cairn/device"
	"github.com/cairn/cairn/device/devicetest"
	"github.com/cairn/cairn/internal/testutil"
)

func TestHostDriverConforms(t *testing.T) {
	testutil.Must(t, devicetest.TestDriver(t.Context(), func() (device.Driver, error) { return device.NewHostDriver(), nil }))
}
