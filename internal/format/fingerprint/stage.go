package fingerprint

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// A Stage is a data set, or a step of a pipeline, with the parameters that decide its order.
type Stage interface {
	// syntax returns the stage's format, and a pointer to the field for each verb. The
	// printer and the parser both follow it. It is stored in runs, so it may never change.
	syntax() (format string, fields []any)
}

// allStages returns an empty stage for each format that the parser knows.
func allStages() []Stage {
	return []Stage{
		&Data{}, &Shards{}, &Stream{}, &Stream{Seq: true},
		&Shuffle{}, &ShuffleShards{}, &ShuffleWindow{}, &ShuffleBlocks{}, &Split{}, &Split{ByKey: true},
		&Map{}, &Filter{}, &FlatMap{}, &Pack{}, &Grouping{}, &Grouping{BestFit: true}, &Take{}, &Repeat{}, &Epochs{},
		&Concat{}, &Zip{}, &Mix{}, &Mix{OfTokens: true}, &Options{}, &FixedWorld{},
	}
}

// The data that a pipeline reads. An Identity is the data set's own fingerprint after a
// comma, or is empty.
type (
	// Data is a data set that is read by index.
	Data struct {
		Samples  int64
		Identity string
	}
	// Shards is a data set whose shards are each read from start to end.
	Shards struct {
		Count    int64
		Identity string
	}
	// Stream is a user's iterator or, if Seq is set, a user's sequence.
	Stream struct {
		Seq                  bool
		Fingerprint, Sharing string
	}
)

func (s *Data) syntax() (string, []any) { return "data(samples=%d%s)", []any{&s.Samples, &s.Identity} }

func (s *Shards) syntax() (string, []any) { return "data(shards=%d%s)", []any{&s.Count, &s.Identity} }

func (s *Stream) syntax() (string, []any) {
	if s.Seq {
		return "seq(%q, %s)", []any{&s.Fingerprint, &s.Sharing}
	}
	return "iterator(%q, %s)", []any{&s.Fingerprint, &s.Sharing}
}

// The stages that package loader has under the same names.
//
//nolint:revive // They are documented there.
type (
	Shuffle struct {
		Seed    uint64
		Samples int64
	}
	ShuffleShards struct{ Seed uint64 }
	ShuffleWindow struct {
		Size int
		Seed uint64
	}
	ShuffleBlocks struct {
		Seed   uint64
		Window int
		Blocks int64
		Cut    uint64 // a hash of where the blocks end
	}
	Split struct {
		ByKey    bool // for SplitBy
		Side     Side
		Fraction float64
		Seed     uint64
	}
	Map     struct{}
	Filter  struct{}
	FlatMap struct{}
	Pack    struct {
		Length int
		Whole  bool
	}
	Grouping struct {
		BestFit                   bool // for PackBestFit, which has no Samples or Multiple
		Tokens, Samples, Multiple int
		Seed                      uint64
		Count                     int64
		Lengths                   uint64 // a hash of those of all samples
	}
	Take   struct{ Samples int64 }
	Repeat struct{}
	Concat struct{ Sources int }
	Zip    struct{ Mode string }
	Mix    struct {
		OfTokens bool // for MixTokens, which has no seed
		Seed     uint64
		Parts    Parts
	}
)

// A Side is one result of a [Split].
type Side string

// The sides of a split.
const (
	Train      Side = "train"
	Validation Side = "validation"
)

func (s *Shuffle) syntax() (string, []any) {
	return "shuffle(seed=%d, samples=%d)", []any{&s.Seed, &s.Samples}
}

func (s *ShuffleShards) syntax() (string, []any) { return "shuffle_shards(seed=%d)", []any{&s.Seed} }

func (s *ShuffleWindow) syntax() (string, []any) {
	return "shuffle_window(size=%d, seed=%d)", []any{&s.Size, &s.Seed}
}

func (s *ShuffleBlocks) syntax() (string, []any) {
	return "shuffle_blocks(seed=%d, window=%d, blocks=%d, cut=%016x)", []any{&s.Seed, &s.Window, &s.Blocks, &s.Cut}
}

func (s *Split) syntax() (string, []any) {
	if s.ByKey {
		return "split_by(%v, fraction=%v, seed=%d)", []any{&s.Side, &s.Fraction, &s.Seed}
	}
	return "split(%v, fraction=%v, seed=%d)", []any{&s.Side, &s.Fraction, &s.Seed}
}

func (*Map) syntax() (string, []any)     { return "map", nil }
func (*Filter) syntax() (string, []any)  { return "filter", nil }
func (*FlatMap) syntax() (string, []any) { return "flat_map", nil }
func (s *Pack) syntax() (string, []any) {
	return "pack(length=%d, whole=%t)", []any{&s.Length, &s.Whole}
}

func (s *Grouping) syntax() (string, []any) {
	if s.BestFit {
		return "pack_best_fit(length=%d, seed=%d, rows=%d, lengths=%016x)", []any{&s.Tokens, &s.Seed, &s.Count, &s.Lengths}
	}
	return "bucket(tokens=%d, samples=%d, multiple=%d, seed=%d, groups=%d, lengths=%016x)", []any{&s.Tokens, &s.Samples, &s.Multiple, &s.Seed, &s.Count, &s.Lengths}
}

func (s *Take) syntax() (string, []any)   { return "take(%d)", []any{&s.Samples} }
func (*Repeat) syntax() (string, []any)   { return "repeat", nil }
func (s *Concat) syntax() (string, []any) { return "concat(sources=%d)", []any{&s.Sources} }
func (s *Zip) syntax() (string, []any)    { return "zip(%s)", []any{&s.Mode} }

func (s *Mix) syntax() (string, []any) {
	if s.OfTokens {
		return "mix(of tokens, %s)", []any{&s.Parts}
	}
	return "mix(seed=%d, %s)", []any{&s.Seed, &s.Parts}
}

// WithoutParts returns the start of the mix's text, which stays the same when its parts change.
func (s *Mix) WithoutParts() string {
	start, _, _ := strings.Cut(Line{Stage: s}.String(), ",")
	return start
}

// Lines that stand for no stage of their own.
type (
	// Epochs lists the counts of earlier Repeats, before a stage whose order depends on them.
	Epochs struct{ Counts string }
	// Options holds the loader's options that affect the order.
	Options struct {
		Seed    uint64
		Version string
	}
	// FixedWorld marks a source that only fits one world size.
	FixedWorld struct{ World int64 }
	// Unknown is a line that this version cannot parse.
	Unknown struct{ Text string }
)

func (s *Epochs) syntax() (string, []any)  { return "epochs(%s)", []any{&s.Counts} }
func (s *Unknown) syntax() (string, []any) { return "%s", []any{&s.Text} }

func (s *Options) syntax() (string, []any) {
	return "options(seed=%d, version=%q)", []any{&s.Seed, &s.Version}
}

func (s *FixedWorld) syntax() (string, []any) {
	return "batched or split by the source itself(world=%d)", []any{&s.World}
}

// Parts are the inputs of a [Mix], as in "web=3 then 1 at 5000, books=1".
type Parts []Part

// A Part has a first weight, and perhaps later ones.
type Part struct {
	Name     string
	Weight   float64
	Schedule []Reweight
}

// A Reweight is the weight of a [Part] from a position on.
type Reweight struct {
	At     int64
	Weight float64
}

func (parts Parts) String() string {
	texts := make([]string, len(parts))
	for i, p := range parts {
		text := fmt.Appendf(nil, "%s=%v", p.Name, p.Weight)
		for _, w := range p.Schedule {
			text = fmt.Appendf(text, " then %v at %d", w.Weight, w.At)
		}
		texts[i] = string(text)
	}
	return strings.Join(texts, ", ")
}

var (
	partText     = regexp.MustCompile(`(?s)(.+?)=([-+.e\d]+)((?: then \S+ at \d+)*)(?:, |$)`)
	reweightText = regexp.MustCompile(` then (\S+) at (\d+)`)
)

// parseParts reports no errors: its caller checks that the result prints as the same text.
func parseParts(text string) (parts Parts) {
	for _, m := range partText.FindAllStringSubmatch(text, -1) {
		p := Part{Name: m[1]}
		p.Weight, _ = strconv.ParseFloat(m[2], 64)
		for _, m := range reweightText.FindAllStringSubmatch(m[3], -1) {
			var w Reweight
			w.Weight, _ = strconv.ParseFloat(m[1], 64)
			w.At, _ = strconv.ParseInt(m[2], 10, 64)
			p.Schedule = append(p.Schedule, w)
		}
		parts = append(parts, p)
	}
	return parts
}
