package main

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/spf13/cobra"

	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/serve"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve RUN...",
		Short: "Serve the report of some runs, and their metrics for Prometheus",
		Long: `Serve the report at /, where it keeps itself up to date, and metrics for
Prometheus at /metrics. A folder stands for the runs below it, also those that
begin later. Nothing else is served, and nothing is written.

The server asks for no password. By default only this machine can reach it, so
use 'ssh -L 7477:localhost:7477' to see it from another.`,
		Example: "  cairn serve runs/lm runs/lm-low-lr\n  cairn serve s3://bucket/runs --listen :7477",
		Args:    cobra.MinimumNArgs(1),
	}
	address := cmd.Flags().String("listen", "127.0.0.1:7477", "the `ADDRESS` and port; port 0 takes a free one")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if _, _, err := net.SplitHostPort(*address); err != nil {
			return fmt.Errorf("--listen %q is not an address with a port, such as 127.0.0.1:7477", *address)
		}
		return nil
	}
	cmd.RunE = work(func(cmd *cobra.Command, paths []string) error {
		fleet := &inspect.Fleet{Paths: paths}
		if err := namedErrors(fleet, fleet.Look(cmd.Context())); err != nil {
			return err
		}
		listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", *address)
		if err != nil {
			return err
		}
		server := &http.Server{Handler: serve.Handler(paths), ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
		if netip.MustParseAddrPort(listener.Addr().String()).Addr().IsLoopback() {
			server.Handler = serve.LocalOnly(server.Handler)
		}
		fmt.Fprintf(cmd.OutOrStdout(), "serving http://%[1]s/ and http://%[1]s/metrics\n", listener.Addr())
		return server.Serve(listener)
	})
	return cmd
}
