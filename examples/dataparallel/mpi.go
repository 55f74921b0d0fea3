//go:build mpi

package main

// #cgo pkg-config: ompi-c
// #include <mpi.h>
import "C"

import (
	"runtime"
	"slices"
	"unsafe"
)

// MPI wants all calls on the thread that has initialized it. This keeps main on one
// thread, and cairn calls Options.Agree from the goroutine of the loop.
func init() { runtime.LockOSThread() }

// A communicator is MPI_COMM_WORLD. Its methods return no errors, since by default
// MPI aborts the job on one.
type communicator struct{ rank, size int }

func joinMPI() communicator {
	var provided, rank, size C.int
	C.MPI_Init_thread(nil, nil, C.MPI_THREAD_FUNNELED, &provided)
	C.MPI_Comm_rank(C.MPI_COMM_WORLD, &rank)
	C.MPI_Comm_size(C.MPI_COMM_WORLD, &size)
	return communicator{int(rank), int(size)}
}

func (communicator) leave() { C.MPI_Finalize() }

// max returns the highest value of any rank.
func (communicator) max(value int) int {
	own, highest := C.int(value), C.int(0)
	C.MPI_Allreduce(unsafe.Pointer(&own), unsafe.Pointer(&highest), 1, C.MPI_INT, C.MPI_MAX, C.MPI_COMM_WORLD)
	return int(highest)
}

// allReduce adds up the sums of all ranks.
func (communicator) allReduce(own fixedSums) fixedSums {
	total := make(fixedSums, len(own))
	C.MPI_Allreduce(buffer(own), buffer(total), C.int(len(own)), C.MPI_INT64_T, C.MPI_SUM, C.MPI_COMM_WORLD)
	return total
}

// reduceScatter adds up the sums of all ranks, and returns this rank's shard of the result.
func (c communicator) reduceScatter(own fixedSums, shards []shard) fixedSums {
	sizes, _ := layout(shards)
	total := make(fixedSums, shards[c.rank].size)
	C.MPI_Reduce_scatter(buffer(own), buffer(total), &sizes[0], C.MPI_INT64_T, C.MPI_SUM, C.MPI_COMM_WORLD)
	return total
}

// allGather copies each rank's shard of the weights to all other ranks.
func (c communicator) allGather(weights []float32, shards []shard) {
	sizes, offsets := layout(shards)
	// MPI_IN_PLACE would save this copy. But it is the address 1, and Go aborts if it
	// finds such a pointer while it moves a stack.
	own := slices.Clone(weights[offsets[c.rank]:][:sizes[c.rank]])
	C.MPI_Allgatherv(buffer(own), sizes[c.rank], C.MPI_FLOAT, buffer(weights), &sizes[0], &offsets[0], C.MPI_FLOAT, C.MPI_COMM_WORLD)
}

func layout(shards []shard) (sizes, offsets []C.int) {
	for _, s := range shards {
		sizes, offsets = append(sizes, C.int(s.size)), append(offsets, C.int(s.offset))
	}
	return sizes, offsets
}

func buffer[T int64 | float32](values []T) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(values))
}
