package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/batching"
)

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan --dataset-size N --samples N",
		Short: "Size a job: its global batch, steps and epochs",
		Long: `Work out a job's global batch, steps and epochs. The job is cut down to whole
executions, each of --batches-per-log weight updates. What had to be lowered is
reported on stderr. A job is refused if it fills no execution, or if its model
is pipelined and --accumulation is not a multiple of twice --stages.

JSON keys: global_batch, steps, epochs, micro_batches_per_epoch,
total_micro_batches, steps_per_execution, samples_per_execution.`,
		Example: "  cairn plan --micro-batch 8 --replicas 2 --accumulation 240 --dataset-size 1281167 --samples 34239360\n" +
			"  cairn plan --micro-batch 8 --replicas 16 --dataset-size 38000000 --bert 128 --json",
		Args: cobra.NoArgs,
	}
	out := withOutput(cmd)
	var job batching.Job
	flags := cmd.Flags()
	flags.Int64Var(&job.MicroBatch, "micro-batch", 1, "`N` samples in one pass on one replica")
	flags.Int64Var(&job.Replicas, "replicas", 1, "`N` data-parallel copies of the model")
	flags.Int64Var(&job.Accumulation, "accumulation", 1, "`N` passes on each replica for a weight update")
	flags.Int64Var(&job.Stages, "stages", 1, "`N` stages of the model's pipeline")
	flags.Int64Var(&job.DatasetSize, "dataset-size", 0, "`N` samples in an epoch")
	flags.Int64Var(&job.BatchesPerLog, "batches-per-log", 1, "`N` weight updates in an execution")
	flags.Int64Var(&job.Instances, "instances", 1, "`N` processes that share the replicas")
	flags.Int64Var(&job.Samples, "samples", 0, "`N` samples to train on, over all epochs")
	bert := flags.Int("bert", 0, "take --samples from BERT's pre-training at this sequence `LENGTH`: 128, 384 or 512")
	cmd.MarkFlagsOneRequired("dataset-size")
	cmd.MarkFlagsOneRequired("samples", "bert")
	cmd.MarkFlagsMutuallyExclusive("samples", "bert")

	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if flags.Changed("bert") {
			job.Samples, err = batching.BERTSamples(*bert)
		}
		return err
	}
	cmd.RunE = work(func(cmd *cobra.Command, _ []string) error {
		plan, err := job.Plan()
		if err != nil {
			return err
		}
		for _, a := range plan.Adjustments {
			fmt.Fprintln(cmd.ErrOrStderr(), "cairn:", a)
		}
		return show(out, plan, printPlan)
	})
	return cmd
}

func printPlan(t *table, p batching.Plan) {
	t.row("global batch", fmt.Sprint(p.GlobalBatch))
	t.row("steps", fmt.Sprint(p.Steps))
	t.row("epochs", fmt.Sprintf("%.2f", p.Epochs))
	t.row("micro-batches per epoch", fmt.Sprint(p.MicroBatchesPerEpoch))
	t.row("micro-batches in all", fmt.Sprint(p.TotalMicroBatches))
	t.row("steps per execution", fmt.Sprint(p.StepsPerExecution))
	t.row("samples per execution", fmt.Sprint(p.SamplesPerExecution))
}
