package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// These are far above any configuration, and end a walk into a model or a cycle.
const maxSettings, maxDepth, maxText = 10_000, 32, 64 << 10

// A Description is a configuration as texts.
type Description struct {
	Values
	// Fixed holds the names of the settings that may not change, with all that is within them.
	Fixed []string
	// secret holds the names that are marked so, and Secrets the values that are left out.
	secret, Secrets []string
}

// Describe takes a struct, a map or a set of flags. fixed and secret name further settings with those marks.
func Describe(config any, fixed, secret []string) (Description, error) {
	d := &Description{Values: make(Values), Fixed: slices.Clone(fixed), secret: slices.Clone(secret)}
	var err error
	v := reflect.ValueOf(config)
	switch kind := reflect.Indirect(v).Kind(); {
	case kind != reflect.Struct && kind != reflect.Map:
		return Description{}, fmt.Errorf("it is %T, but must be a struct, a map or a set of flags", config)
	case v.MethodByName("VisitAll").IsValid():
		err = d.addFlags(v.MethodByName("VisitAll"))
	default:
		err = d.add("", v, 0)
	}
	if err != nil {
		return Description{}, err
	}
	for _, name := range slices.Concat(fixed, secret) {
		if !d.has(name) {
			return Description{}, fmt.Errorf("%q is marked, but the settings are %q", name, slices.Sorted(maps.Keys(d.Values)))
		}
	}
	for _, name := range d.Fixed {
		if d.Values[name] == hidden {
			return Description{}, fmt.Errorf("%q cannot be fixed, since it is a secret and so is not recorded", name)
		}
	}
	return *d, nil
}

// CheckFixed fails if a fixed setting differs from what it was. One that is new passes.
func (d *Description) CheckFixed(was Values) error {
	var changed []string
	for _, c := range was.ChangesTo(d.Values) {
		if slices.ContainsFunc(d.Fixed, func(fixed string) bool { return isWithin(c.Name, fixed) && was.has(fixed) }) {
			changed = append(changed, c.String())
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return fmt.Errorf("a fixed setting has changed: %s; change it back, start a new run, or take the mark away", strings.Join(changed, ", "))
}

// addFlags goes by the method that the sets of packages flag and pflag share.
func (d *Description) addFlags(visitAll reflect.Value) (err error) {
	if t := visitAll.Type(); t.NumIn() != 1 || t.In(0).Kind() != reflect.Func || t.In(0).NumIn() != 1 || t.In(0).NumOut() != 0 {
		return errors.New("its VisitAll is not that of a set of flags")
	}
	visitAll.Call([]reflect.Value{reflect.MakeFunc(visitAll.Type().In(0), func(args []reflect.Value) []reflect.Value {
		flag := args[0].Elem()
		err = errors.Join(err, d.set(flag.FieldByName("Name").String(), fmt.Sprint(flag.FieldByName("Value"))))
		return nil
	})})
	return err
}

func (d *Description) add(name string, v reflect.Value, depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("%.60s… goes on without end: tag the field `cairn:\"-\"`", name)
	}
	if text, ok := textOf(v); ok {
		return d.set(name, text)
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return d.add(name, v.Elem(), depth+1)
	case reflect.Struct:
		return d.addFields(name, v, depth)
	case reflect.Map:
		for key, value := range v.Seq2() {
			if err := d.add(join(name, fmt.Sprint(key)), value, depth+1); err != nil {
				return err
			}
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if err := d.add(join(name, strconv.Itoa(i)), v.Index(i), depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Description) addFields(outer string, v reflect.Value, depth int) error {
	for field, value := range v.Fields() {
		key, _, _ := strings.Cut(strings.TrimPrefix(field.Tag.Get("json"), "-"), ",")
		name := join(outer, cmp.Or(key, field.Name))
		mark := field.Tag.Get("cairn")
		if field.Anonymous && key == "" && reflect.Indirect(value).Kind() == reflect.Struct && mark == "" {
			name = outer
		}
		switch {
		case mark == "-", mark == "" && (field.Tag.Get("json") == "-" || field.Name == "_" || isHandle(field, value, v.Type().PkgPath())):
			continue
		case mark == "secret":
			d.secret = append(d.secret, name)
		case mark == "fixed":
			d.Fixed = append(d.Fixed, name)
		case mark != "":
			return fmt.Errorf("field %s has the tag cairn:%q, which is none of fixed, secret and -", field.Name, mark)
		}
		if err := d.add(name, value, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// isHandle reports whether a field is unexported, and leads to a struct of another package than its
// owner's. That is rather a client or a logger than a setting.
func isHandle(field reflect.StructField, v reflect.Value, owner string) bool {
	for !field.IsExported() && (v.Kind() == reflect.Pointer || v.Kind() == reflect.Interface) {
		v = v.Elem()
		if v.Kind() == reflect.Struct {
			return v.Type().PkgPath() != owner && v.Type().PkgPath() != ""
		}
	}
	return false
}

func join(outer, inner string) string {
	if outer == "" {
		return inner
	}
	return outer + "." + inner
}

// textOf returns the text of a value that is one setting.
func textOf(v reflect.Value) (text string, ok bool) {
	switch kind := v.Kind(); {
	case (kind == reflect.Pointer || kind == reflect.Interface) && v.IsNil():
		return "nil", true
	case v.Type() == reflect.TypeFor[time.Duration]():
		return time.Duration(v.Int()).String(), true
	case kind == reflect.Slice || kind == reflect.Array:
		each := make([]string, v.Len())
		for i := range each {
			if each[i], ok = textOf(v.Index(i)); !ok {
				return "", false
			}
			if each[i] == "" || strings.ContainsAny(each[i], ` "`) {
				each[i] = strconv.Quote(each[i])
			}
		}
		return "[" + strings.Join(each, " ") + "]", true
	case kind >= reflect.Bool && kind <= reflect.Complex128, kind == reflect.String:
		return fmt.Sprint(v), true
	case !v.CanInterface():
		return "", false
	}
	// Other structs go by their fields, since their own text may give a secret one away.
	switch value := v.Interface().(type) {
	case url.URL:
		return value.Redacted(), true
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano), true
	case *regexp.Regexp, *big.Int, netip.Addr, netip.AddrPort:
		return fmt.Sprint(value), true
	}
	return "", false
}

func (d *Description) set(name, text string) error {
	if d.Hides(name, text) {
		d.Secrets, text = append(d.Secrets, text), hidden
	}
	_, twice := d.Values[name]
	switch {
	case twice:
		return fmt.Errorf("two settings are named %q", name)
	case len(text) > maxText || len(d.Values) >= maxSettings:
		return fmt.Errorf("%q is too much for a configuration, which may have %d settings of %d bytes: tag the field `cairn:\"-\"`", name, maxSettings, maxText)
	}
	d.Values[name] = concealWords(strings.ToValidUTF8(text, "\uFFFD"), LooksSecret)
	return nil
}

// Hides reports whether a setting's value is to be kept out of records.
func (d *Description) Hides(name, text string) bool {
	return slices.ContainsFunc(d.secret, func(outer string) bool { return isWithin(name, outer) }) || LooksSecret(name, text)
}
