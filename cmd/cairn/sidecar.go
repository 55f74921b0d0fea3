package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/sidecar"
)

func sidecarCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "sidecar DESCRIPTOR",
		Short:  "Hold the run of a Python trainer; the package cairn-torch starts this",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: work(func(cmd *cobra.Command, args []string) error {
			fd, err := strconv.ParseUint(args[0], 10, 31)
			if err != nil {
				return err
			}
			// The trainer makes an exception of the output, or is dead and reads nothing.
			if err := sidecar.Serve(cmd.Context(), os.NewFile(uintptr(fd), "socket"), cmd.InOrStdin()); err != nil {
				if _, unread := fmt.Fprint(cmd.OutOrStdout(), err); unread != nil {
					return err
				}
			}
			return nil
		}),
	}
}
