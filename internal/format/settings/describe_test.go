package settings

import (
	"flag"
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/cairn/cairn/internal/testutil"
)

type layer struct{ Width int }

type common struct{ Seed uint64 }

type config struct {
	common
	Rate     float32 `json:"lr,omitempty"`
	Layers   []layer `cairn:"fixed"`
	Betas    [2]float64
	Names    []string
	Weights  map[string]float64
	Every    time.Duration
	Since    time.Time
	Hub      *url.URL
	Data     string
	Login    struct{ User, Code string } `cairn:"secret"`
	HFToken  string
	PadToken int
	Ignored  int `cairn:"-"`
	Hook     func()
	Limit    *int
	warmup   *int
	log      *slog.Logger
	head     *layer
}

func TestAStructBecomesNamedTexts(t *testing.T) {
	c := config{
		common: common{7}, Rate: 3e-4, Layers: []layer{{8}, {4}}, Betas: [2]float64{.9, .95}, Names: []string{"a b", "c"}, Weights: map[string]float64{"web": 1},
		Every: time.Minute, Since: time.Unix(0, 0), Hub: &url.URL{Scheme: "https", User: url.UserPassword("me", "pw"), Host: "h"}, Data: "https://h/a?sig=abc",
		HFToken: "hf_1", PadToken: 3, warmup: new(100), log: slog.Default(), head: &layer{3},
	}
	c.Login.Code = "1234"
	d, err := Describe(&c, []string{"Seed"}, []string{"Weights"})
	testutil.Must(t, err)
	testutil.Equal(t, d.Values, Values{
		"Seed": "7", "lr": "0.0003", "Layers.0.Width": "8", "Layers.1.Width": "4", "Betas": "[0.9 0.95]", "Names": `["a b" c]`, "Weights.web": hidden,
		"Every": "1m0s", "Since": "1970-01-01T00:00:00Z", "Hub": "https://me:xxxxx@h", "Data": "https://h/a?sig=xxxxx",
		"Login.User": hidden, "Login.Code": hidden, "HFToken": hidden, "PadToken": "3", "Limit": "nil", "warmup": "100", "head.Width": "3",
	})

	was := d.Values
	c.Rate, c.Layers = 1, append(c.Layers, layer{2})
	d, err = Describe(c, nil, nil)
	testutil.Must(t, err)
	testutil.WantError(t, d.CheckFixed(was), "has changed: Layers.2.Width from (absent) to 2;")
	testutil.Must(t, d.CheckFixed(Values{"lr": "2"}))
}

func TestFlagsAreTakenAsTheyPrint(t *testing.T) {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.Float64("lr", 0.1, "")
	flags.String("wandb-api-key", "", "")
	flags.Int("max-tokens", 5, "")
	testutil.Must(t, flags.Parse([]string{"-lr=1e-3", "-wandb-api-key", "k"}))
	cobras := pflag.NewFlagSet("", pflag.ContinueOnError)
	cobras.AddGoFlagSet(flags)
	for _, set := range []any{flags, cobras} {
		d, err := Describe(set, nil, nil)
		testutil.Must(t, err)
		testutil.Equal(t, d.Values, Values{"lr": "0.001", "wandb-api-key": hidden, "max-tokens": "5"})
		testutil.Equal(t, d.Secrets, []string{"k"})
	}
}

func TestMistakesAreNamed(t *testing.T) {
	type loop struct{ Next *loop }
	endless := new(loop)
	endless.Next = endless
	describe := func(config any, fixed ...string) error { _, err := Describe(config, fixed, nil); return err }
	for want, err := range map[string]error{
		"it is int":             describe(3),
		"it is <nil>":           describe(nil),
		`"Wdith" is marked`:     describe(layer{}, "Wdith"),
		"since it is a secret":  describe(struct{ Password string }{}, "Password"),
		"goes on without end":   describe(endless),
		`"Weights" is too much`: describe(struct{ Weights []float32 }{make([]float32, 1<<20)}),
		`cairn:"secert"`: describe(struct {
			A int `cairn:"secert"`
		}{}),
	} {
		testutil.WantError(t, err, want)
	}
}

func TestSecretsAreKnownByTheirNames(t *testing.T) {
	const made = "sk-Abc123def456Ghi"
	for name, text := range map[string]string{
		"hf-token": "t", "HFTOKEN": "t", "hf_tokens": "t", "token": "t", "dbpassword": "1", "headers.Authorization": "Bearer t", "client_secret": "s", "OPENAI_KEY": made, "auth": made,
	} {
		testutil.Equal(t, [2]any{name, LooksSecret(name, text)}, [2]any{name, true})
	}
	for name, text := range map[string]string{
		"eos-token": `\n`, "unk_token": "UNK", "lr_per_token": "0.5", "max_tokens": "2e7", "text_key": "instruction_text", "password-file": "/run/pw", "tokenizer": made,
	} {
		testutil.Equal(t, [2]any{name, LooksSecret(name, text)}, [2]any{name, false})
	}
	testutil.Equal(t,
		ConcealArgs([]string{"HF_TOKEN=a", "/tmp/t", "--hf-token", "t", "--password=a b", "--dsn", "postgres://u:pw@h/d", "-c", "./train --api-key k --lr 1"}, LooksSecret),
		[]string{"HF_TOKEN=xxxxx", "/tmp/t", "--hf-token", "xxxxx", "--password=xxxxx", "--dsn", "postgres://u:xxxxx@h/d", "-c", "./train --api-key xxxxx --lr 1"})
	testutil.Equal(t, Values{"login": "hunter2"}.ChangesTo(Values{"login": hidden}), nil)
}
