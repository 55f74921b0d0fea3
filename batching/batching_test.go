package batching_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/testutil"
)

func TestRampsMatchTheGoldenFile(t *testing.T) {
	type ramp struct {
		Start, Increment, Final, World int
		Samples                        int64
		Micro                          int `json:"micro_batch"`
		Points                         []struct {
			Consumed int64
			Size     int `json:"global_batch"`
			Micro    int `json:"micro_batches"`
		}
	}
	for _, r := range testutil.JSONLines[ramp](t, "batching/rampup.jsonl") {
		s := batching.Schedule{Start: r.Start, Increment: r.Increment, Final: r.Final, Samples: r.Samples, Micro: r.Micro}
		testutil.Must(t, s.Check(r.World))
		testutil.Equal(t, len(r.Points) > 0, true)
		for _, p := range r.Points {
			testutil.Equal(t, []int{s.Size(p.Consumed), s.MicroBatches(p.Consumed, r.World)}, []int{p.Size, p.Micro})
		}
	}
}

func TestRampsOfNoLengthAreConstant(t *testing.T) {
	for _, s := range []batching.Schedule{{Final: 8}, {Start: 2, Increment: 2, Final: 8}, {Start: 8, Final: 8, Samples: 100}} {
		testutil.Must(t, s.Check(4))
		testutil.Equal(t, []int{s.Size(0), s.Size(50), s.MicroBatches(0, 4)}, []int{8, 8, 1})
	}
}

func TestAHugeRampIsExact(t *testing.T) {
	s := batching.Schedule{Start: 1, Increment: 1, Final: 8, Samples: math.MaxInt64} // a multiple of 7
	testutil.Equal(t, []int{s.Size(s.Samples/7*5 - 1), s.Size(s.Samples / 7 * 5)}, []int{5, 6})
}

func TestEveryStageIsCheckedUpFront(t *testing.T) {
	for want, s := range map[string]batching.Schedule{
		"must be positive":                   {},
		"Micro (-1)":                         {Final: 4, Micro: -1},
		"batch of 5 cannot be shared":        {Start: 2, Increment: 3, Final: 8, Samples: 10},
		"batch of 6 on 2 ranks is not a who": {Start: 4, Increment: 2, Final: 8, Samples: 10, Micro: 2},
		"steps of 4 do not lead":             {Start: 2, Increment: 4, Final: 8, Samples: 10},
		"steps of 0 do not lead":             {Start: 2, Final: 8, Samples: 10},
		"from a batch of 10 up to 8":         {Start: 10, Increment: 2, Final: 8, Samples: 10},
	} {
		testutil.WantError(t, s.Check(2), want)
	}
}

func TestPlansMatchTheGoldenFile(t *testing.T) {
	type line struct {
		Flags   map[string]int64
		Want    batching.Plan
		Refused bool
	}
	for _, l := range testutil.JSONLines[line](t, "batching/plan.jsonl") {
		f := l.Flags
		got, err := batching.Job{
			MicroBatch: f["micro-batch"], Replicas: f["replicas"], Accumulation: f["accumulation"], Stages: f["stages"],
			DatasetSize: f["dataset-size"], BatchesPerLog: f["batches-per-log"], Instances: f["instances"], Samples: f["samples"],
		}.Plan()
		testutil.Equal(t, err != nil, l.Refused)
		got.Adjustments = nil
		testutil.Equal(t, got, l.Want)
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for want, change := range map[string]func(*batching.Job){
		"replicas is 0":                  func(j *batching.Job) { j.Replicas = 0 },
		"twice the 3 pipeline stages":    func(j *batching.Job) { j.Stages = 3 },
		"fill a global batch of":         func(j *batching.Job) { j.MicroBatch, j.Replicas = 1<<40, 1<<40 },
		"1000 samples do not fill one e": func(j *batching.Job) { j.BatchesPerLog = 100 },
		"more than any data set":         func(j *batching.Job) { j.BatchesPerLog = 1 << 52 },
		"10 samples do not fill one exe": func(j *batching.Job) { j.Samples = 10 },
	} {
		job := batching.Job{MicroBatch: 8, Replicas: 1, Accumulation: 4, Stages: 1, DatasetSize: 1000, BatchesPerLog: 1, Instances: 1, Samples: 500}
		change(&job)
		_, err := job.Plan()
		testutil.WantError(t, err, want)
	}
}

func TestBERTPresets(t *testing.T) {
	for seqLen, want := range map[int]int64{128: 460849152, 384: 34239360, 512: 34239360, 256: 0} {
		got, err := batching.BERTSamples(seqLen)
		testutil.Equal(t, got, want)
		testutil.Equal(t, err != nil, want == 0)
	}
}

func ExampleSchedule() {
	s := batching.Schedule{Start: 8, Increment: 8, Final: 24, Samples: 1000, Micro: 2}
	for _, consumed := range []int64{0, 500, 1000} {
		fmt.Println(s.Size(consumed), s.MicroBatches(consumed, 4))
	}
	// Output:
	// 8 1
	// 16 2
	// 24 3
}

func ExampleJob_Plan() {
	plan, err := batching.Job{
		MicroBatch: 8, Replicas: 1, Accumulation: 6, Stages: 1,
		DatasetSize: 1000, BatchesPerLog: 1, Instances: 1, Samples: 500,
	}.Plan()
	fmt.Println(plan.GlobalBatch, plan.Steps, err)
	for _, a := range plan.Adjustments {
		fmt.Println(a)
	}
	// Output:
	// 48 9 <nil>
	// micro-batches per epoch lowered from 125 to 120, a multiple of the 6 in an execution
	// steps lowered from 10 to 9, so that each instance runs whole executions
}
