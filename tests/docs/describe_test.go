package docs

import (
	"fmt"
	"go/types"
	"iter"
	"reflect"
	"slices"
	"strings"
)

// A description lists what a program can rely on in some packages, one fact to a line.
// It is written so that a compatible change only adds lines: each field and method
// has its own, but an interface that users can implement has one for all its methods.
// The names of parameters and of type parameters are left out.
type description struct {
	facts []string
	pkg   *types.Package
	// hidden holds the types that the API hands out though users cannot name them.
	hidden []*types.TypeName
}

func describe(pkg *types.Package) []string {
	d := &description{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if obj := pkg.Scope().Lookup(name); obj.Exported() {
			d.object(obj)
		}
	}
	for done := 0; done < len(d.hidden); { // It grows meanwhile.
		obj := d.hidden[done]
		done++
		d.namedType(d.name(obj), obj.Type().(*types.Named))
	}
	return d.facts
}

func (d *description) add(format string, args ...any) {
	d.facts = append(d.facts, short(d.pkg.Path())+": "+fmt.Sprintf(format, args...))
}

func (d *description) object(obj types.Object) {
	switch obj := obj.(type) {
	case *types.Const:
		d.add("const %s %s = %s", obj.Name(), d.text(obj.Type()), obj.Val().ExactString())
	case *types.Var:
		d.add("var %s %s", obj.Name(), d.text(obj.Type()))
	case *types.Func:
		d.add("func %s%s%s", obj.Name(), d.typeParams(obj.Signature().TypeParams()), d.signature(obj.Signature()))
	case *types.TypeName:
		if alias, ok := obj.Type().(*types.Alias); ok {
			d.add("type %s%s = %s", obj.Name(), d.typeParams(alias.TypeParams()), d.text(alias))
		} else {
			d.namedType(obj.Name(), obj.Type().(*types.Named))
		}
	}
}

func (d *description) namedType(name string, t *types.Named) {
	declared := name + d.typeParams(t.TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Interface:
		if !slices.ContainsFunc(slices.Collect(under.Methods()), func(m *types.Func) bool { return !m.Exported() }) {
			d.add("type %s %s", declared, d.text(under))
			return
		}
		d.add("type %s sealed interface", declared)
	case *types.Struct:
		d.add("type %s struct", declared)
		// Options may come to hold a function or a slice.
		if d.fields(name, under, "") && types.Comparable(t) && !strings.Contains(name, "Options") {
			d.add("type %s is comparable", name)
		}
	default:
		d.add("type %s %s", declared, d.text(under))
	}
	// Both method sets, so that moving a method to the pointer is seen as a loss.
	for receiver, of := range map[string]types.Type{name: t, "*" + name: types.NewPointer(t)} {
		for m := range types.NewMethodSet(of).Methods() {
			if m.Obj().Exported() {
				d.add("method (%s) %s%s", receiver, m.Obj().Name(), d.signature(m.Obj().(*types.Func).Signature()))
			}
		}
	}
}

// fields reports whether the struct has any that are exported. Those of an unexported
// struct within it count as its own.
func (d *description) fields(owner string, s *types.Struct, note string) (found bool) {
	for i := range s.NumFields() {
		f := s.Field(i)
		if inner, ok := f.Type().Underlying().(*types.Struct); ok && f.Embedded() && !f.Exported() {
			found = d.fields(owner, inner, ", promoted") || found
		}
		if !f.Exported() {
			continue
		}
		found = true
		d.add("field %s.%s %s%s", owner, f.Name(), d.text(f.Type()), note)
		if f.Embedded() {
			d.add("field %s.%s is embedded", owner, f.Name())
		}
		if tag, ok := reflect.StructTag(s.Tag(i)).Lookup("json"); ok {
			d.add("field %s.%s has the JSON key %q", owner, f.Name(), tag)
		}
	}
	return found
}

func (d *description) name(obj *types.TypeName) string {
	if obj.Pkg() == nil || obj.Pkg() == d.pkg {
		return obj.Name()
	}
	return short(obj.Pkg().Path()) + "." + obj.Name()
}

// text writes a type in a way that does not depend on the version of Go.
func (d *description) text(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		return types.Typ[t.Kind()].Name() // byte is uint8
	case *types.TypeParam:
		return fmt.Sprint("$", t.Index())
	case *types.Pointer:
		return "*" + d.text(t.Elem())
	case *types.Slice:
		return "[]" + d.text(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), d.text(t.Elem()))
	case *types.Map:
		return fmt.Sprintf("map[%s]%s", d.text(t.Key()), d.text(t.Elem()))
	case *types.Chan:
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + d.text(t.Elem())
	case *types.Signature:
		return "func" + d.signature(t)
	case *types.Struct:
		return "struct{" + joined(t.Fields(), "; ", func(f *types.Var) string { return f.Name() + " " + d.text(f.Type()) }) + "}"
	case *types.Union:
		return joined(t.Terms(), " | ", func(term *types.Term) string {
			if term.Tilde() {
				return "~" + d.text(term.Type())
			}
			return d.text(term.Type())
		})
	case *types.Interface:
		return d.interfaceText(t)
	case *types.Named:
		return d.namedText(t)
	default:
		panic(fmt.Sprintf("no description of a %T", t))
	}
}

func (d *description) namedText(t *types.Named) string {
	obj := t.Obj()
	if pkg := obj.Pkg(); pkg != nil && isOurs(pkg.Path()) && (!obj.Exported() || !isPublic(pkg.Path())) && !slices.Contains(d.hidden, obj) {
		d.hidden = append(d.hidden, obj)
	}
	if t.TypeArgs().Len() == 0 {
		return d.name(obj)
	}
	return d.name(obj) + "[" + joined(t.TypeArgs().Types(), ", ", d.text) + "]"
}

func (d *description) interfaceText(t *types.Interface) string {
	var parts []string
	for embedded := range t.EmbeddedTypes() {
		if inner, ok := embedded.Underlying().(*types.Interface); !ok || !inner.IsMethodSet() {
			parts = append(parts, d.text(embedded))
		}
	}
	for m := range t.Methods() {
		parts = append(parts, m.Name()+d.signature(m.Signature()))
	}
	if len(parts) == 0 {
		return "any"
	}
	return "interface{" + strings.Join(parts, "; ") + "}"
}

func (d *description) signature(s *types.Signature) string {
	variable := func(v *types.Var) string {
		if s.Variadic() && v == s.Params().At(s.Params().Len()-1) {
			return "..." + strings.TrimPrefix(d.text(v.Type()), "[]")
		}
		return d.text(v.Type())
	}
	params, results := joined(s.Params().Variables(), ", ", variable), joined(s.Results().Variables(), ", ", variable)
	if s.Results().Len() > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("(" + params + ") " + results)
}

func (d *description) typeParams(list *types.TypeParamList) string {
	if list.Len() == 0 {
		return ""
	}
	return "[" + joined(list.TypeParams(), ", ", func(p *types.TypeParam) string { return d.text(p) + " " + d.text(p.Constraint()) }) + "]"
}

func joined[T any](items iter.Seq[T], separator string, text func(T) string) string {
	var parts []string
	for item := range items {
		parts = append(parts, text(item))
	}
	return strings.Join(parts, separator)
}
