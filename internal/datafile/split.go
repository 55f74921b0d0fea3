package datafile

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
)

// allSplits is the Options.Split that takes every file.
const allSplits = "all"

// The rules and the words here are those of data_files.py in Hugging Face's datasets,
// but in any letter case, and with the holdouts and the likes of "testset" that people add.
const train, validation, test = "train", "validation", "test"

var (
	splitWords = map[string]string{
		"train": train, "training": train,
		"validation": validation, "valid": validation, "dev": validation, "val": validation,
		"test": test, "testing": test, "eval": test, "evaluation": test,
		"holdout": "holdout", "heldout": "holdout", "devtest": "devtest",
	}
	shardedName = regexp.MustCompile(`^(data/)?(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*$`)
)

// splitName returns the canonical spelling of a split's name.
func splitName(name string) string {
	name = strings.ToLower(name)
	return cmp.Or(splitWords[name], name)
}

// splitIn returns the split that the words in a name stand for, or "". A name with the words of several
// splits, such as train_eval, makes a split of its own.
func splitIn(name string) string {
	var splits []string
	for word := range strings.FieldsFuncSeq(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune("-._ 0123456789", r) }) {
		if split, ok := splitWords[strings.TrimSuffix(strings.TrimSuffix(word, "set"), "data")]; ok {
			splits = append(splits, split)
		}
	}
	slices.Sort(splits)
	return strings.Join(slices.Compact(splits), "+")
}

func isHeldOut(split string) bool {
	return !slices.Contains([]string{"", train}, splitIn(strings.ReplaceAll(split, "+", " ")))
}

// A rule returns the split of a path within a folder, or "" if it does not tell.
type rule func(within string) string

// byShardName is the rule for names such as data/train_sft-00000-of-00002.parquet.
// Outside a folder called data, shards are named after anything, so there the name must
// hold the word of a split.
func byShardName(within string) string {
	m := shardedName.FindStringSubmatch(within)
	if m == nil || m[1] == "" && splitIn(m[2]) == "" {
		return ""
	}
	return splitName(m[2])
}

// byTopFolder is the rule of a DatasetDict, whose splits may have any name.
func byTopFolder(within string) string {
	if top, _, ok := strings.Cut(within, "/"); ok {
		return splitName(top)
	}
	return ""
}

func byFolderName(within string) string {
	split, _ := cutSplitFolder(within)
	return split
}

func byFileName(within string) string { return splitIn(path.Base(within)) }

// cutSplitFolder finds the outermost folder in a path that is named for a split. It returns the split,
// and the path within that folder.
func cutSplitFolder(p string) (split, within string) {
	for folder, rest, ok := strings.Cut(p, "/"); ok; folder, rest, ok = strings.Cut(rest, "/") {
		if split := splitIn(folder); split != "" {
			return split, rest
		}
	}
	return "", ""
}

// splits is the result of splitsOf.
type splits struct {
	of     []string // "" for a file that is in none
	names  []string // in order
	prefix string   // the common start of the paths, if the rules ignored it
}

// splitsOf finds the split of each path. A folder around all of them, such as training_data, does not
// hide several splits within it.
func splitsOf(paths []string, rules ...rule) splits {
	s, prefix := apply(rules, paths, ""), commonFolder(paths)
	if len(s.names) < 2 && prefix != "" {
		if inner := apply(rules, paths, prefix); len(inner.names) > 1 {
			return inner
		}
	}
	return s
}

// apply applies rules in turn to the paths that are in no split yet. A later rule may
// find a further split, but adds nothing to one that an earlier rule has found.
func apply(rules []rule, paths []string, prefix string) splits {
	of, foundBy := make([]string, len(paths)), make(map[string]int)
	for r, rule := range rules {
		for i, p := range paths {
			if of[i] != "" {
				continue
			}
			split := rule(p[len(prefix):])
			if first, ok := foundBy[split]; split != "" && (!ok || first == r) {
				of[i], foundBy[split] = split, r
			}
		}
	}
	return splits{of, slices.Sorted(maps.Keys(foundBy)), prefix}
}

// commonFolder returns the folders that all of one or more paths start with.
func commonFolder(paths []string) string {
	common, _ := path.Split(paths[0])
	for _, p := range paths {
		for !strings.HasPrefix(p, common) {
			common, _ = path.Split(common[:len(common)-1])
		}
	}
	return common
}

// mixesHeldOut reports whether a held-out split is among other data.
func (s splits) mixesHeldOut() bool {
	return slices.ContainsFunc(s.names, isHeldOut) && (len(s.names) > 1 || slices.Contains(s.of, ""))
}

func (s splits) String() string {
	switch {
	case len(s.names) == 0:
		return "no splits"
	case slices.Contains(s.of, ""):
		return fmt.Sprintf("the splits %q and other data", s.names)
	}
	return fmt.Sprintf("the splits %q", s.names)
}
