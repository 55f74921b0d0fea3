package dataset_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/afero"

	"github.com/cairn/cairn/dataset"
	"github.com/cairn/cairn/internal/testutil"
)

func TestCSVAsPeopleSaveIt(t *testing.T) {
	want := []map[string]string{{"n": "1", "text": "a\n\n\"b\", c"}, {"n": "2", "text": awkward}, {"n": "3", "text": `5" nail`}}
	inEveryWay(t, "text,n\n\"a\n\n\"\"b\"\", c\",1\n"+awkward+",2\n5\" nail,3\n", want, func(opts dataset.Options) (*dataset.Set[map[string]string], error) {
		return dataset.CSV(t.Context(), "d/*", dataset.CSVOptions{Options: opts})
	})
}

func TestTablesAreReadAsMeantOrRefused(t *testing.T) {
	type options = dataset.CSVOptions
	const two = `[{"a":"x","b":"1"} {"a":"y","b":"2"}]`
	const words = `[{"a":"x","b":"u"} {"a":"y","b":"v"}]`
	for _, c := range []struct {
		content string
		opts    options
		want    string // the samples, or a part of the error
	}{
		{"a;b\nx;1\ny;2", options{}, two},
		{"a\tb\nx\t1\ny\t2", options{}, two},
		{"a|b\nx|1\ny|2", options{}, two},
		{"sep=:\na:b\nx:1\ny:2", options{}, two},
		{"a, \"b\"\nx, \"1\"\ny, 2", options{}, two},
		{"a,b,,\nx,1,,\n,,,\ny,2,,", options{}, two},
		{"a,b\nx,1,\ny,2,", options{}, two},
		{"a,b\r\r\nx,1\r\r\ny,2", options{}, two},
		{"a,b\r\r\n\"x\" ,\"1\"\r\r\ny,\"2\" ", options{}, two},
		{"a,b\n\"x\r\r\n\",1", options{}, `[{"a":"x\r\n","b":"1"}]`},
		{"a;b\nx;1,5\ny;2,5", options{}, `[{"a":"x","b":"1,5"} {"a":"y","b":"2,5"}]`},
		{"a,b\r\"x\n\n\n\ny\",1", options{}, `[{"a":"x\n\n\n\ny","b":"1"}]`},
		{",b\n0,x", options{}, `[{"b":"x","column 1":"0"}]`},
		{"text\nx y\nz; w\nv", options{}, `[{"text":"x y"} {"text":"z; w"} {"text":"v"}]`},
		{"a,b\nx,\"u;\nv;\nw;\n\"", options{}, `[{"a":"x","b":"u;\nv;\nw;\n"}]`},
		{"a a,b\nx,\"f\n\tu\n\tv\n\tw\"", options{}, `[{"a a":"x","b":"f\n\tu\n\tv\n\tw"}]`},
		{"a,b\nx,N/A\ny,1\ny,2\ny,3", options{}, `[{"a":"x","b":"N/A"} {"a":"y","b":"1"} {"a":"y","b":"2"} {"a":"y","b":"3"}]`},
		{"a\tb\n\"x\ny\"\t1", options{}, `[{"a":"x\ny","b":"1"}]`},

		{"Sales\na,b\nx,1\ny,2", options{}, two},
		{"Sales, March, 2026\nby region\na,b\nx,1\ny,2", options{}, two},
		{"Sales,\n,\na,b\nx,u\ny,v", options{}, words},
		{"Sales\n\na,b\nx,u\ny,v", options{}, words},
		{"Sales in March\na,b,c\nx,u,w", options{}, `[{"a":"x","b":"u","c":"w"}]`},

		{"user prompt,\nhello,world\nfoo,bar\nbaz,qux", options{}, "line 1 or line 2 could be its header: set HeaderLine"},
		{"user prompt,\nhello,world", options{HeaderLine: 1}, `[{"column 2":"world","user prompt":"hello"}]`},
		{"user prompt\nhello,world\nfoo,bar", options{}, "line 1 or line 2 could be its header"},
		{"user prompt;;\nhello;big;world\nfoo;bar;baz", options{}, "line 1 or line 2 could be its header"},
		{"user prompt,\n\nhello,world\n\nfoo,bar", options{}, "line 1 or line 3 could be its header"},
		{"user prompt,\nhello,N/A\nfoo,1", options{}, "line 1 or line 2 could be its header"},
		{"text,2023,2024\nx,1,2000\ny,3,4", options{}, `[{"2023":"1","2024":"2000","text":"x"} {"2023":"3","2024":"4","text":"y"}]`},
		{"a,2024-01-31\nx,1.5", options{}, `[{"2024-01-31":"1.5","a":"x"}]`},
		{"a,1/22/20,1/23/20\nx,0,1", options{}, `[{"1/22/20":"0","1/23/20":"1","a":"x"}]`},
		{"id,7\n1,2", options{}, `[{"7":"2","id":"1"}]`},
		{",0\n0,1.5", options{}, `[{"0":"1.5","column 1":"0"}]`},
		{"Ann,1985,2011\nBob,1990,2017", options{}, "line 1 has numbers where the rows below do"},
		{"Ann,1985,2011\nBob,1890,1950\nCy,1950,1890\nDi,1960,2020", options{}, "line 1 has numbers where the rows below do"},
		{"Sales, March, 2026\n\nnote", options{}, "line 1 has numbers"},
		{"desk,2000\nsofa,1500\nlamp,30", options{}, "line 1 has numbers where the rows below do"},
		{"x,,3\ny,1,2", options{}, "line 1 has numbers where the rows below do"},
		{"ham\tsee you\nspam\twin\nham\tok", options{}, `line 1 has "ham" where a row below does, so it may not be a header: name the columns with Header`},
		{"see you,ham\nwin,spam\nok,ham", options{}, `line 1 has "ham" where a row below does`},
		{"x\tu\ny\tv", options{Header: []string{"a", "b"}}, words},
		{"word,n\nword,1", options{}, `[{"n":"1","word":"word"}]`},

		{"Sales, March\n\na,b\nx,1\ny,2", options{}, "line 1 or line 3 could be its header: set HeaderLine"},
		{"Sales, March\n\na,b\nx,1\ny,2", options{HeaderLine: 3}, two},
		{"Sales, March\nb,c,a\n1,,x\n2,,y", options{Columns: []string{"a", "b"}}, two},
		{"text\nhello, world\nfoo, bar", options{}, "line 1 or line 2 could be its header"},
		{"a,b\nr,x,u\ns,y,v", options{}, "line 1 or line 2 could be its header"},
		{"film genres\nWar|Drama\nCrime|Drama", options{}, "line 1 or line 2 could be its header"},
		{"Report,March\na,b\nx,1\ny,2\nz,3", options{}, "line 1 or line 2 could be its header"},
		{"Sales in March\n\"\"\ntext\nx\ny", options{}, "line 1 or line 3 could be its header"},
		{"# From: shop\n# To: bank\ntext\nx", options{}, "line 1 or line 3 could be its header"},
		{"text\nx\ny, z\nw", options{}, "the header has 1: if ',' does not separate them, set Delimiter"},
		{"x,1\ny,2", options{}, "may not be a header: name the columns with Header"},
		{"x,1\ny,2", options{Header: []string{"a", "b"}}, two},
		{"a;b,c\nx;y,z", options{}, "both ',' and ';' could separate its cells: set Delimiter"},
		{"a;b,c\nx;y,z", options{Delimiter: ';'}, `[{"a":"x","b,c":"y,z"}]`},
		{"a\tb\n\"x\"\t0\n\"Hi\" he said\t1", options{}, `[{"a":"\"x\"","b":"0"} {"a":"\"Hi\" he said","b":"1"}]`},
		{"a\tb\n\"Go.\t1\nNow.\t2", options{}, `[{"a":"\"Go.","b":"1"} {"a":"Now.","b":"2"}]`},
		{"a\tb\n\"x\"\t0\n\"y\"\t\"cut o", options{}, "line 3: a quoted cell does not end"},
		{"a\tb\n\"Hi\" he said\t1\n\"x\ny\"\t0", options{}, "line 2: text follows the end"},
		{"\"a\"\t\"b\"\n\"say \\\"hi\\\"\"\t1", options{}, "line 2: text follows the end"},
		{"a,b\n\"Hi\" he said,1\n\"x\",2", options{}, "line 2: text follows the end"},
		{"a\tb\nx\t0\n\"Hi\" he said\t1", options{Quotes: dataset.QuotesEnclose}, `line 3: text follows the end of a quoted cell: if quotation marks are text in this file, set Quotes to "text"`},
		{"a\tb\n\"Hi\" he said\t1", options{Quotes: dataset.QuotesAreText}, `[{"a":"\"Hi\" he said","b":"1"}]`},
		{"a\tb\n\"Go.\t1\nNow.\"\t2", options{}, `line 2: its 2 lines could be one row with a quoted cell, or a row each: set Quotes to "enclose" or "text"`},
		{"a,b\n1,2", options{Quotes: "yes"}, `Quotes is "yes", but must be "enclose" or "text"`},
		{"a\tb\n\"Go.\t1\nNow.\"\t2", options{Quotes: dataset.QuotesEnclose}, `[{"a":"Go.\t1\nNow.","b":"2"}]`},

		{"a,b\nx,1\n\"y,2\nz,3\n", options{}, "line 3: a quoted cell does not end"},
		{"a,b\n\"x\n\",1\ny\nz,3", options{}, "line 4: the row has 1 cells, but the header has 2"},
		{"a,b\nx,1\ny,2,3\nz,3", options{}, "line 3: the row has 3 cells"},
		{"a,b\nx,1\na,b\ny,2", options{}, "line 3: the row repeats the header"},
		{"a,a\nx,y", options{}, `two columns are named "a"`},
		{"a,b\nx,y", options{Columns: []string{"c"}}, `no column "c", but ["a" "b"]`},
		{"a,b\nx,y", options{HeaderLine: 9}, "there is no header"},
		{"a,b\nx,y", options{Delimiter: 'é'}, "cannot be the Delimiter"},
	} {
		for _, content := range []string{c.content, gzipped(c.content)} {
			c.opts.Options = files{"a.csv": content}.inMemory(t)
			rows, err := readAll(dataset.CSV(t.Context(), "a.csv", c.opts))
			var texts []string
			for _, row := range rows {
				text, _ := json.Marshal(row)
				texts = append(texts, string(text))
			}
			if got := fmt.Sprint(texts); err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("%q: got %s, %v; want %s", c.content, got, err, c.want)
			}
		}
	}
}

func TestTheLastRowOfATSVDecidesWhatItsFirstMeans(t *testing.T) {
	if testing.Short() {
		t.Skip("reads 20,000 rows sixteen times")
	}
	body := "text\tlabel\n\"Yes\"\t1\n" + strings.Repeat("a sentence\t0\n", 20_000)
	for last, want := range map[string]string{"\"No\"\t0\n": "Yes", "\"No\" she said\t0\n": `"Yes"`} {
		for _, content := range []string{body + last, gzipped(body + last)} {
			dir, disk := t.TempDir(), &countingFs{Fs: afero.NewOsFs()}
			files{"a.tsv": content}.writeTo(t, disk.Fs, dir)
			opts, read := dataset.Options{FS: disk, CacheDir: t.TempDir()}, []int64{}
			for _, opts.Stream = range []bool{true, true, false, false} {
				rows := counted[map[string]string](t, 20_002)(dataset.CSV(t.Context(), dir, dataset.CSVOptions{Options: opts}))
				testutil.Equal(t, rows[0]["text"], want)
				read = append(read, disk.read.Swap(0))
			}
			if len(content) > 64<<10 && read[0]-read[1] < int64(len(content)) {
				t.Errorf("the file was searched again: the passes read %d bytes", read)
			}
		}
	}
}

func TestTablesWhoseRowsAreLongerThanTheHead(t *testing.T) {
	if testing.Short() {
		t.Skip("sniffs rows of 20,000 cells")
	}
	wide, names := make(map[string]string), make([]string, 20_000)
	for i := range names {
		names[i] = fmt.Sprint("gene", i)
		wide[names[i]] = "1"
	}
	long := strings.Repeat("one, two\n", 10_000)
	for content, want := range map[string]map[string]string{
		strings.Join(names, ",") + "\n1" + strings.Repeat(",1", len(names)-1): wide,
		"Sales in March\nby region\n\na;b\nx;\"" + long + "\"":                {"a": "x", "b": long},
	} {
		for _, content := range []string{content, gzipped(content)} {
			got, err := readAll(dataset.CSV(t.Context(), "a.csv", dataset.CSVOptions{Options: files{"a.csv": content}.inMemory(t)}))
			testutil.Must(t, err)
			testutil.Equal(t, got, []map[string]string{want})
		}
	}
}

func TestTablesMustHaveTheSameColumns(t *testing.T) {
	opts := files{"1.csv": "a,b\nx,y", "2.TSV": "b\ta\nu\tv", "3.csv": "", "4.csv": "a,c\nz,w"}.inMemory(t)
	_, err := dataset.CSV(t.Context(), ".", dataset.CSVOptions{Options: opts})
	testutil.WantError(t, err, `1.csv has the columns ["a" "b"], but 4.csv has ["a" "c"]`)
	rows, err := readAll(dataset.CSV(t.Context(), ".", dataset.CSVOptions{Columns: []string{"a"}, Options: opts}))
	testutil.Must(t, err)
	testutil.Equal(t, rows, []map[string]string{{"a": "x"}, {"a": "v"}, {"a": "z"}})
}
