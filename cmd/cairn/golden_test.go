package main

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/cairn/cairn/batching"
	"github.com/cairn/cairn/internal/cli/copyrun"
	"github.com/cairn/cairn/internal/cli/datasets"
	"github.com/cairn/cairn/internal/cli/diff"
	"github.com/cairn/cairn/internal/cli/drill"
	"github.com/cairn/cairn/internal/cli/inspect"
	"github.com/cairn/cairn/internal/cli/repair"
	"github.com/cairn/cairn/internal/format/catalog"
	"github.com/cairn/cairn/internal/testutil"
	"github.com/cairn/cairn/iterstate"
	"github.com/cairn/cairn/iterstate/journal"
	"github.com/cairn/cairn/metrics"
)

// A printing is a use of a command with --json, and the type of what it prints. The type
// gives all keys, also those that only some runs have. The use shows that it is the right one.
type printing struct {
	command, args string
	result        reflect.Type
}

var printedBy = []printing{
	{"status", "run", reflect.TypeFor[inspect.Status]()},
	{"status RUN...", "run", reflect.TypeFor[fleetStatus]()},
	{"metrics", "run --name loss --steps 1", reflect.TypeFor[struct {
		Step  int64          `json:"step"`
		Name  string         `json:"name"`
		Value inspect.Number `json:"value"`
	}]()},
	{"ls", "run", reflect.TypeFor[listing]()},
	{"verify", "run", reflect.TypeFor[inspect.Report]()},
	{"dump", "run --stats", reflect.TypeFor[inspect.Contents]()},
	{"dump --batches", "run", reflect.TypeFor[struct {
		Batches []inspect.Batch `json:"batches"`
		Notes   []string        `json:"notes"`
	}]()},
	{"report", "run --out report.html", reflect.TypeFor[reported]()},
	{"export", "run --out model", reflect.TypeFor[exported]()},
	{"copy", "run copy", reflect.TypeFor[copyrun.Result]()},
	{"fork", "run fork", reflect.TypeFor[copyrun.Forked]()},
	{"diff", "run fork", reflect.TypeFor[diff.Result]()},
	{"rollback", "run --step 2", reflect.TypeFor[repair.Rollback]()},
	{"skip", "run --steps 3", reflect.TypeFor[skipResult]()},
	{"accept", "run", reflect.TypeFor[acceptResult]()},
	{"prune", "run --abandoned", reflect.TypeFor[pruned]()},
	{"plan", "--micro-batch 8 --replicas 2 --accumulation 2 --dataset-size 1000 --samples 4000", reflect.TypeFor[batching.Plan]()},
	{"data info", "rows.txt", reflect.TypeFor[datasets.Info]()},
	{"data cat --with-ids", "rows.txt", reflect.TypeFor[struct {
		ID     int64           `json:"id"`
		Sample json.RawMessage `json:"sample"`
	}]()},
	{"drill", "--steps 4 -- faulty --dir real", reflect.TypeFor[drill.Result]()},
	{"version", "", reflect.TypeFor[version]()},
}

// Scripts rely on each line of the golden file. make compat compares it with the release's.
func TestFlagsAndJSONKeys(t *testing.T) {
	facts := commandFacts(t, rootCommand())
	for _, p := range printedBy {
		facts = append(facts, keyFacts("cairn "+p.command+": prints ", "", p.result)...)
	}
	// Programs may marshal these themselves.
	for _, exported := range []reflect.Type{
		reflect.TypeFor[iterstate.Entry](), reflect.TypeFor[journal.Mark](), reflect.TypeFor[journal.Batch](),
		reflect.TypeFor[metrics.Summary](), reflect.TypeFor[metrics.Averager](),
	} {
		facts = append(facts, keyFacts(exported.String()+": prints ", "", exported)...)
	}
	facts = slices.Concat(facts,
		valueFacts("cairn status: prints .state", inspect.Alive, inspect.Finished, inspect.Dead, inspect.Unknown),
		valueFacts("cairn status: prints .orders[].kind", inspect.RollbackRepair, inspect.SkipRepair, inspect.AcceptRepair),
		valueFacts("cairn dump: prints .items[].kind", catalog.Tensors, catalog.JSON, catalog.Binary, catalog.Stream),
		valueFacts("cairn dump --batches: prints .batches[].status", inspect.Consumed, inspect.Current, inspect.Prefetched),
		valueFacts("cairn drill: prints .verdict", drill.Exact, drill.Nondeterministic, drill.UntrackedState),
		valueFacts("cairn drill: prints .difference.items[].kind", drill.Batch, drill.Tracked, drill.Logged, drill.Output, drill.End),
		valueFacts("cairn data info: prints .format", datasets.Formats()...),
		[]string{fmt.Sprint("cairn: exits with ", exitFailed, " on a failure"), fmt.Sprint("cairn: exits with ", exitUsage, " on wrong usage")},
	)
	slices.Sort(facts)
	testutil.Golden(t, "api/cli.txt", strings.Join(slices.Compact(facts), "\n")+"\n")
}

// valueFacts lists the values that a script may compare a key with.
func valueFacts[V ~string](key string, values ...V) (facts []string) {
	for _, v := range values {
		facts = append(facts, fmt.Sprintf("%s as %q", key, v))
	}
	return facts
}

func TestFlagsAndJSONKeysAreOfTheTypesThatArePrinted(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("CAIRN_CACHE_DIR", "cache")
	testutil.Must(t, os.WriteFile("rows.txt", []byte("a row\n"), 0o666))
	run := func(line string) []byte {
		out, err := exec.CommandContext(t.Context(), "cairn", strings.Fields(line)...).Output()
		if err != nil {
			t.Fatalf("cairn %s: %v", line, err)
		}
		return out
	}
	run("demo train --dir run --steps 4 --save-every 2 --hidden 4")
	for _, p := range printedBy {
		printed, result := run(strings.Replace(p.command, "RUN...", "run", 1)+" --json "+p.args), reflect.New(p.result).Interface()
		testutil.Must(t, json.Unmarshal(printed, result))
		again, err := json.Marshal(result)
		testutil.Must(t, err)
		var got, want any
		testutil.Must(t, json.Unmarshal(printed, &got))
		testutil.Must(t, json.Unmarshal(again, &want))
		testutil.Equal(t, got, want)
	}
}

// commandFacts lists a command, its flags, and the same of those below it.
func commandFacts(t *testing.T, cmd *cobra.Command) []string {
	name := cmd.CommandPath()
	facts := []string{name + ": exists"}
	for _, alias := range cmd.Aliases {
		facts = append(facts, name+": is also "+alias)
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		facts = append(facts, fmt.Sprintf("%s: takes --%s %s, by default %q", name, f.Name, f.Value.Type(), f.DefValue))
		if f.Shorthand != "" {
			facts = append(facts, fmt.Sprintf("%s: takes -%s for --%s", name, f.Shorthand, f.Name))
		}
	})
	if cmd.Flag("json") != nil && !slices.ContainsFunc(printedBy, func(p printing) bool { return strings.HasPrefix("cairn "+p.command+" ", name+" ") }) {
		t.Errorf("%s takes --json: add it to printedBy", name)
	}
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			facts = append(facts, commandFacts(t, sub)...)
		}
	}
	return facts
}

// keyFacts lists the JSON of a type by the paths that jq would take.
func keyFacts(prefix, path string, t reflect.Type) (facts []string) {
	is := func(kind string) []string { return []string{prefix + path + " " + kind} }
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.Pointer:
		return keyFacts(prefix, path, t.Elem())
	case t == reflect.TypeFor[json.Number]():
		return is("number")
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()), t.Kind() == reflect.String, t == reflect.TypeFor[[]byte]():
		return is("string")
	case t.Implements(reflect.TypeFor[json.Marshaler]()), t.Kind() == reflect.Interface:
		return is("any")
	case zero.CanInt(), zero.CanUint():
		return is("integer")
	case zero.CanFloat():
		return is("number")
	case t.Kind() == reflect.Bool:
		return is("boolean")
	case t.Kind() == reflect.Map:
		return keyFacts(prefix, path+".*", t.Elem())
	case t.Kind() != reflect.Struct:
		return keyFacts(prefix, path+"[]", t.Elem())
	}
	for f := range t.Fields() {
		key, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		if f.Anonymous && key == "" {
			facts = append(facts, keyFacts(prefix, path, f.Type)...)
		} else if f.IsExported() && key != "-" {
			key = path + "." + cmp.Or(key, f.Name)
			facts = append(facts, keyFacts(prefix, key, f.Type)...)
			if !strings.Contains(options, "omit") {
				facts = append(facts, prefix+key+" also when empty")
			}
		}
	}
	return facts
}
