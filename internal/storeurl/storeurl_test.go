package storeurl_test

import (
	"testing"

	"github.com/cairn/cairn/internal/storeurl"
	"github.com/cairn/cairn/internal/testutil"
)

func TestSplit(t *testing.T) {
	for url, want := range map[string][2]string{
		"s3://b":           {"s3://b", "."},
		"s3://b/":          {"s3://b", "."},
		"s3://b/d/a-?.bin": {"s3://b", "d/a-?.bin"},
		"https://h":        {"https://h", "."},
		"https://h?x=/y":   {"https://h?x=/y", "."},
		"https://h/a":      {"https://h", "a"},
		"https://h/d/":     {"https://h/d", "."},
		"HTTP://u:p@[::1]:80/.d//e/a%2Fb?s=a/b#part": {"HTTP://u:p@[::1]:80/.d//e?s=a/b", "a%2Fb"},
		"https://h/d/x{a,b}/{0..9}.tar?s":            {"https://h/d?s", "x{a,b}/{0..9}.tar"},
		"https://h/d/*/a":                            {"https://h/d", "*/a"},
		"hf://gpt2":                                  {"hf://gpt2", "."},
		"hf://gpt2@main/a":                           {"hf://gpt2@main", "a"},
		"hf://o/m/a@b":                               {"hf://o/m", "a@b"},
		"hf://datasets/o/d":                          {"hf://datasets/o/d", "."},
		"hf://datasets/o/d@a%2Fb/data/*":             {"hf://datasets/o/d@a%2Fb", "data/*"},
		"hf://datasets/o/d@refs/convert/parquet/en/": {"hf://datasets/o/d@refs/convert/parquet", "en"},
		"hf://o/m@refs/pr/3":                         {"hf://o/m@refs/pr/3", "."},
	} {
		store, name := storeurl.Split(url)
		testutil.Equal(t, [2]string{store, name}, want)
	}
}

func TestExtend(t *testing.T) {
	testutil.Equal(t, storeurl.Extend("https://h/a?s=1", ".idx"), "https://h/a.idx?s=1")
	testutil.Equal(t, storeurl.Extend("s3://b/a?", ".idx"), "s3://b/a?.idx")
}

func TestConceal(t *testing.T) {
	for text, want := range map[string]string{
		"--data=https://me:p@ss@host/a.jsonl":                 "--data=https://me:xxxxx@host/a.jsonl",
		"https://h/a?X-Amz-Date=1&X-Amz-Signature=ab&b=2 out": "https://h/a?X-Amz-Date=1&X-Amz-Signature=xxxxx&b=2 out",
		"https://h/a?sig=a%2B&X-Amz-Security-Token=t":         "https://h/a?sig=xxxxx&X-Amz-Security-Token=xxxxx",
		"https://host:8080/a@b?split=train&max_tokens=9":      "https://host:8080/a@b?split=train&max_tokens=9",
		"hf://datasets/a/b@main/train-?.parquet":              "hf://datasets/a/b@main/train-?.parquet",
	} {
		testutil.Equal(t, storeurl.Conceal(text), want)
	}
}
