package settings

import (
	"regexp"
	"strings"

	"github.com/cairn/cairn/internal/storeurl"
)

// hidden stands for the value of a secret setting, and masked for a secret within a text.
const hidden, masked = "(secret)", "xxxxx"

var (
	wordStart  = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)
	separators = strings.NewReplacer("-", "_", ".", "_", " ", "_")

	// These match names as lower-case words. A name of a credential is enough. One that may
	// also be a tokenizer's or a column's needs a value that looks made by a machine.
	credential = regexp.MustCompile(`passw(or)?d|passphrase|(^|_)(secrets?|credentials?|authorization|(hf|hub|api|access|auth|bearer|private|wandb)_?(token|key)s?)(_|$)|^token$`)
	ambiguous  = regexp.MustCompile(`(^|_)(tokens?|keys?|auth)$`)
	generated  = regexp.MustCompile(`[A-Za-z][\w+=-]{5,}\d[\w+=-]{5,}|-----BEGIN`)
	// pointsTo matches the name of a setting that only says where a credential is, or whether there is one.
	pointsTo = regexp.MustCompile(`_(file|path|dir|env|name)$|^(no|use)_`)
)

// LooksSecret reports whether a setting is named as credentials are.
func LooksSecret(name, text string) bool {
	words := strings.ToLower(separators.Replace(wordStart.ReplaceAllString(name, "${1}${3}_${2}${4}")))
	return !pointsTo.MatchString(words) && (credential.MatchString(words) || ambiguous.MatchString(words) && generated.MatchString(text))
}

// ConcealArgs returns a command without the credentials of its URLs, and without the values of the flags
// and variables that secret picks. It also looks within an argument, which may be a shell's command.
func ConcealArgs(args []string, secret func(name, text string) bool) []string {
	concealed := make([]string, len(args))
	for i, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		switch {
		case i > 0 && takesValue(args[i-1], arg, secret):
			concealed[i] = masked
		case value != "" && !strings.Contains(name, " ") && secret(strings.TrimLeft(name, "-"), value):
			concealed[i] = name + "=" + masked
		default:
			concealed[i] = concealWords(arg, secret)
		}
	}
	return concealed
}

// takesValue reports whether a word is a secret flag, and the next its value.
func takesValue(word, next string, secret func(name, text string) bool) bool {
	return strings.HasPrefix(word, "-") && !strings.Contains(word, "=") && next != "" && next[0] != '-' && secret(strings.TrimLeft(word, "-"), next)
}

var word = regexp.MustCompile(`[^\s\[\]"']+`)

func concealWords(text string, secret func(name, text string) bool) string {
	var last string
	return word.ReplaceAllStringFunc(storeurl.Conceal(text), func(w string) string {
		flag := last
		last = w
		if takesValue(flag, w, secret) {
			return masked
		}
		if name, value, _ := strings.Cut(w, "="); value != "" && !strings.Contains(name, "/") && secret(strings.TrimLeft(name, "-"), value) {
			return name + "=" + masked
		}
		return w
	})
}
