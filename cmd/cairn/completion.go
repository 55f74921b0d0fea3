package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// addCompletion adds the completion command, and tells the shell what each
// command takes. Unless it is told otherwise, a shell offers files.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	walk(root, func(cmd *cobra.Command) {
		if cmd.Name() == "completion" {
			cmd.Example = "  source <(cairn completion bash)"
			cmd.RunE = help // Only a command that runs has its arguments checked.
		}
		completeArgs(cmd)
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { completeFlag(cmd, flag) })
	})
}

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		walk(sub, visit)
	}
}

// completeArgs chooses by the operands in the command's usage line.
func completeArgs(cmd *cobra.Command) {
	switch _, operands, _ := strings.Cut(cmd.Use, " "); {
	case operands == "RUN..." || operands == "A B":
		cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case strings.HasPrefix(operands, "RUN"):
		cmd.ValidArgsFunction = completeRun
	case !strings.Contains(operands, "PATH") && !strings.Contains(operands, "COMMAND"):
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
}

func completeRun(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return nil, cobra.ShellCompDirectiveFilterDirs
}

// completeFlag chooses by the name that the flag's help gives to its value. A flag
// that has a completion of its own keeps it.
func completeFlag(cmd *cobra.Command, flag *pflag.Flag) {
	switch value, _ := pflag.UnquoteUsage(flag); value {
	case "", "FILE", "PATH":
	case "RUN", "DIR":
		_ = cmd.MarkFlagDirname(flag.Name)
	default:
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.NoFileCompletions)
	}
}
