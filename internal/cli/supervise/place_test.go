package supervise

import (
	"testing"

	"github.com/cairn/cairn/internal/testutil"
)

func TestASupervisorFindsItsPlace(t *testing.T) {
	type env = map[string]string
	open, srun, pod := Place{Unset, Unset}, env{"SLURM_PROCID": "2", "SLURM_STEP_NUM_TASKS": "3"}, env{"JOB_COMPLETION_INDEX": "1"}
	for name, c := range map[string]struct {
		flags    Place
		recorded int
		env      env
		want     Place
		refusal  string
	}{
		"alone":                      {flags: open, want: Place{0, 1}},
		"in a batch script":          {flags: open, env: env{"SLURM_PROCID": "0", "SLURM_NTASKS": "3"}, want: Place{0, 1}},
		"under srun":                 {flags: open, env: srun, want: Place{2, 3}},
		"under srun, with its count": {flags: Place{Unset, 3}, env: srun, want: Place{2, 3}},
		"under srun, with another":   {flags: Place{Unset, 2}, env: srun, refusal: "has started 3 supervisors"},
		"under srun, each by itself": {flags: Place{Unset, 1}, env: srun, want: Place{0, 1}},
		"resumed on more nodes":      {flags: open, recorded: 2, env: srun, want: Place{2, 3}},
		"in a pod":                   {flags: Place{Unset, 4}, env: pod, want: Place{1, 4}},
		"in a pod, without a count":  {flags: open, env: pod, refusal: "give --nodes"},
		"resumed in a pod":           {flags: open, recorded: 4, env: pod, want: Place{1, 4}},
		"by flags":                   {flags: Place{0, 2}, env: srun, want: Place{0, 2}},
		"resumed by flags":           {flags: Place{1, Unset}, recorded: 2, want: Place{1, 2}},
		"resumed without a number":   {flags: open, recorded: 2, refusal: "which of the 2 nodes this is: give --node-rank"},
		"beyond the last node":       {flags: Place{2, Unset}, recorded: 2, refusal: "less than --nodes, which is 2"},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := c.flags.resolve(c.recorded, func(name string) string { return c.env[name] })
			if c.refusal != "" {
				testutil.WantError(t, err, c.refusal)
				return
			}
			testutil.Must(t, err)
			testutil.Equal(t, got, c.want)
		})
	}
}
