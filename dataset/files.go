package dataset

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/zeebo/xxh3"
	"golang.org/x/text/unicode/norm"

	"github.com/cairn/cairn/dataset/internal/shard"
	"github.com/cairn/cairn/internal/datafile"
	"github.com/cairn/cairn/internal/datafile/option"
)

// FileOptions configure [Files]. The zero value is ready to use.
type FileOptions struct {
	Options
	// Extensions, such as ".jpg", narrow the files that a folder stands for. Their
	// letter case does not matter.
	Extensions []string
	// Classes lists the classes by their labels. The default is the sorted names of the
	// class folders, in all splits. Set it to give another folder the same labels.
	Classes []string
}

// A File is a sample that is a whole file.
type File struct {
	// Path is within the folder that the pattern names, or that its glob starts with.
	Path string
	Data []byte
	// Class is the first folder of Path, after that of a split, and Label is its index
	// in [FileSet.Classes]. For a file in no such folder they are "" and -1.
	Class string
	Label int
}

// A FileSet is a set in which each file is a sample.
type FileSet struct {
	*Set[File]
	classes []string
}

// Classes returns the names of the classes by their labels.
func (s *FileSet) Classes() []string { return slices.Clone(s.classes) }

// Files opens a set in which each file is a sample, such as documents, or images with a
// folder for each class. Only the names of folders tell a split.
//
// Opening reads no content. The fingerprint covers each file's Path and Label too.
func Files(ctx context.Context, pattern string, opts FileOptions) (_ *FileSet, err error) {
	s := new(FileSet)
	s.Set, err = newSet(opts.Options, func(g *datafile.Group) ([]shard.Shard[File], string, error) {
		found, err := g.FindSamples(ctx, pattern, lowerExtensions(opts.Extensions))
		if err != nil {
			return nil, "", err
		}
		s.classes = slices.Clone(opts.Classes)
		if len(s.classes) == 0 {
			s.classes = classesAmong(found)
		}
		found = slices.DeleteFunc(found, func(f datafile.Found) bool { return !f.Chosen })
		samples, err := labelled(g, found, s.classes)
		if err != nil {
			return nil, "", err
		}
		return openSamples(ctx, g, found, samples)
	})
	if err != nil {
		return nil, err
	}
	s.info.Type = reflect.TypeOf(s)
	return s, nil
}

func lowerExtensions(extensions []string) (lower []string) {
	for _, e := range extensions {
		lower = append(lower, "."+strings.ToLower(strings.TrimPrefix(e, ".")))
	}
	return lower
}

func classOf(f datafile.Found) string {
	if class, _, ok := strings.Cut(f.InSplit, "/"); ok {
		return norm.NFC.String(class)
	}
	return ""
}

func classesAmong(found []datafile.Found) []string {
	classes := make(map[string]bool)
	for _, f := range found {
		classes[classOf(f)] = true
	}
	delete(classes, "")
	return slices.Sorted(maps.Keys(classes))
}

// labelled returns a sample for each file, with its label but without its Data.
func labelled(g *datafile.Group, found []datafile.Found, classes []string) ([]File, error) {
	labels := map[string]int{"": -1}
	for label, class := range classes {
		class = norm.NFC.String(class)
		if _, ok := labels[class]; ok {
			return nil, fmt.Errorf("the class %q is empty or comes twice in Classes", class)
		}
		labels[class] = label
	}
	samples := make([]File, len(found))
	for i, f := range found {
		class := classOf(f)
		label, ok := labels[class]
		if !ok {
			return nil, fmt.Errorf("%s is of the class %q, which is not in Classes", g.Name(f.Path), class)
		}
		samples[i] = File{Path: f.Within, Class: class, Label: label}
	}
	return samples, nil
}

// openSamples returns a shard for each file, and their fingerprint.
func openSamples(ctx context.Context, g *datafile.Group, found []datafile.Found, samples []File) ([]shard.Shard[File], string, error) {
	shards, digests := make([]shard.Shard[File], len(found)), make([]uint64, len(found))
	files := make([]*datafile.File, len(found))
	err := datafile.Each(len(found), func(i int) error {
		f, err := g.Stat(ctx, found[i].Path)
		if err != nil {
			return err
		}
		if f.Size > g.MaxRecord {
			return option.MaxRecord.Or(option.Extensions).Errorf("%s has %d bytes, more than MaxRecord (%d): raise MaxRecord, or leave the file out with Extensions", f.Name, f.Size, g.MaxRecord)
		}
		sample := &samples[i]
		files[i] = f
		digests[i] = xxh3.HashString(fmt.Sprintf("%d %d %s", f.Size, sample.Label, norm.NFC.String(sample.Path)))
		shards[i] = shard.Shard[File]{Name: f.Name, Samples: 1, MemoryBytes: f.Size, Read: shard.OneByOne(func(ctx context.Context, _ int64, _ File) (_ File, err error) {
			whole := *sample
			whole.Data, err = f.ReadAll(ctx)
			return whole, err
		})}
		return nil
	})
	g.Include(files...)
	return shards, "files, " + datafile.Fingerprint(digests), err
}
