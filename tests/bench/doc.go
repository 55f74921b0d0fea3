// Package bench times cairn beside the limits of the machine and beside its
// Python peers. It has only benchmarks, whose results are in docs/performance.md.
//
// The peers take part if CAIRN_PEERS names a folder with the Python environments
// torchdata, dcp and orbax, which make bench-peers installs.
package bench
