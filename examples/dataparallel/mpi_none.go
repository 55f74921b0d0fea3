//go:build !mpi

package main

// Without the tag mpi the program needs only Go, and runs on one rank. mpi.go documents these methods.
type communicator struct{ rank, size int }

func joinMPI() communicator { return communicator{rank: 0, size: 1} }

func (communicator) leave() {}

func (communicator) max(value int) int { return value }

func (communicator) allReduce(own fixedSums) fixedSums { return own }

func (communicator) reduceScatter(own fixedSums, _ []shard) fixedSums { return own }

func (communicator) allGather([]float32, []shard) {}
