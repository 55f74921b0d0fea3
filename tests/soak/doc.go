// Package soak kills real training jobs at random instants, many times, and checks that each
// run ends with the weights of an unbroken one. `make soak` runs it in full.
package soak
