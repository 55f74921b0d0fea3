package drill

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"

	"github.com/cairn/cairn/internal/format/drillplan"
)

// releasedPackage is linked by every trainer that was built with the first release. A Go
// program holds the names of its packages.
const releasedPackage = "/cairn/internal/rundir."

// checkProgram refuses a trainer whose cairn knows no drill. The drill would train its
// real run, and kill it there.
func checkProgram(name string) error {
	path, err := exec.LookPath(name)
	if err == nil {
		_, err = buildinfo.ReadFile(path)
	}
	if err != nil {
		return nil //nolint:nilerr // It is no Go program.
	}
	program, err := os.ReadFile(path)
	if err == nil && bytes.Contains(program, []byte(releasedPackage)) && !bytes.Contains(program, []byte(drillplan.Variable)) {
		err = fmt.Errorf("%s was built with a cairn that knows no drill, and would train on its real run: upgrade cairn in its module, and build it again", name)
	}
	return err
}
