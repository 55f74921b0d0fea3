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
}

func TestAStructBecomesNamedTexts(t *testing.T) {
	c := config{
		common: common{7}, Rate: 3e-4, Layers: []layer{{8}, {4}}, Betas: [2]float64{.9, .95}, Names: []string{"a b", "c"}, Weights: map[string]float64{"web": 1},
		Every: time.Minute, Since: time.Unix(0, 0), Hub: &url.URL{Scheme: "https", User: url.UserPassword("me", "pw"), Host: "h"}, Data: "https://h/a?sig=abc",
		HFToken: "hf_1", PadToken: 3, warmup: new(100), log: slog.Default(),
	}
	c.Login.Code = "1234"
	d, err := Describe(&c, []string{"Seed"}, []string{"Weights"})
	testutil.Must(t, err)
	testutil.Equal(t, d.Values, Values{
		"Seed": "7", "lr": "0.0003", "Layers.0.Width": "8", "Layers.1.Width": "4", "Betas": "[0.9 0.95]", "Names": `["a b" c]`, "Weights.web": hidden,
		"Every": "1m0s", "Since": "1970-01-01T00:00:00Z", "Hub": "https://me:xxxxx@h", "Data": "https://h/a?sig=xxxxx",
		"Login.User": hidden, "Login.Code": hidden, "HFToken": hidden, "PadToken": "3", "Limit": "nil", "warmup": "100",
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
