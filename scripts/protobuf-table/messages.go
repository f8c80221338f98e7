// From Go types to the messages of the table. Whatever it does not understand stops it.

package main

import (
	"go/ast"
	"log"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const meta = "k8s.io/apimachinery/pkg/apis/meta/v1"

type message struct {
	form   string
	fields []field
}

type field struct {
	number int
	// Its name in JSON, or "-" if it has none.
	name string
	// A scalar type, or the name of a message.
	element string
	// One of value, pointer, inline, list and map.
	shape string
	// One of never, empty and zero, after the options omitempty and omitzero.
	omit string
}

// The forms of the types that write their own JSON. In the form "last", the JSON is that of the
// last field that is set.
var forms = map[string]string{
	"Time":                         "time",
	"MicroTime":                    "microtime",
	"IntOrString":                  "intorstring",
	"Quantity":                     "last",
	"RawExtension":                 "last",
	"FieldsV1":                     "last",
	"JSON":                         "last",
	"JSONSchemaPropsOrArray":       "last",
	"JSONSchemaPropsOrBool":        "last",
	"JSONSchemaPropsOrStringArray": "last",
}

var scalars = map[string]string{
	"string": "string", "bool": "bool", "int32": "int", "int64": "int", "float64": "double",
}

type collector struct {
	source
	messages map[string]message
}

// messages returns all that the listable kinds of a release are made of.
func (r release) messages() map[string]message {
	c := collector{source{r.download(), map[string]*goPackage{}}, map[string]message{}}
	for _, name := range []string{"PartialObjectMetadata", "ListMeta", "Status"} {
		c.message(c.load(meta).types[name])
	}
	for _, importPath := range c.apiPackages() {
		types := c.load(importPath).types
		for name, kind := range types {
			if list, ok := types[name+"List"]; ok && c.isListOfObjects(list, kind) {
				c.message(kind)
			}
		}
	}
	return c.messages
}

// isListOfObjects also checks the numbers that the decoder takes for granted.
func (c *collector) isListOfObjects(list, item declaration) bool {
	if numberOf(list, "TypeMeta") < 0 || numberOf(item, "ObjectMeta") < 0 {
		return false
	}
	if numberOf(list, "ListMeta") != 1 || numberOf(list, "Items") != 2 || numberOf(item, "ObjectMeta") != 1 {
		log.Fatalf("%s.%s is not numbered as lists are", list.pkg.path, list.name)
	}
	return true
}

// numberOf returns -1 for no such member, and 0 for one that protobuf leaves out.
func numberOf(d declaration, name string) int {
	if body, ok := d.body.(*ast.StructType); ok {
		for _, member := range body.Fields.List {
			if goName(member) == name {
				return number(member)
			}
		}
	}
	return -1
}

func goName(member *ast.Field) string {
	if len(member.Names) > 0 {
		return member.Names[0].Name
	}
	return typeName(member.Type)
}

func tag(member *ast.Field, key string) []string {
	if member.Tag == nil {
		return []string{""}
	}
	return strings.Split(reflect.StructTag(unquote(member.Tag.Value)).Get(key), ",")
}

func number(member *ast.Field) int {
	parts := tag(member, "protobuf")
	if len(parts) < 2 {
		return 0
	}
	number, err := strconv.Atoi(parts[1])
	check(err)
	return number
}

// message adds a type and all that it holds, and returns its name.
func (c *collector) message(d declaration) string {
	version := path.Base(d.pkg.path)
	if d.pkg.group != nil {
		version = path.Join(*d.pkg.group, version)
	}
	name := version + "." + d.name
	if _, ok := c.messages[name]; !ok {
		// A schema holds schemas.
		c.messages[name] = message{}
		c.messages[name] = c.describe(d)
	}
	return name
}

func (c *collector) describe(d declaration) message {
	if original, ok := c.lookUp(d.body, d); ok {
		return c.describe(original)
	}
	body, isStruct := d.body.(*ast.StructType)
	if !isStruct {
		// A list that is the value of a map needs a message around it.
		element, shape := c.typeOf(d.body, d)
		return message{"last", []field{{1, "-", element, shape, "never"}}}
	}
	if !d.pkg.ownJSON[d.name] {
		return message{"object", c.fields(body, d)}
	}
	form := forms[d.name]
	switch d.name {
	case "Time", "MicroTime":
		timestamp := d.pkg.types["Timestamp"]
		return message{form, c.fields(timestamp.body.(*ast.StructType), timestamp)}
	case "Quantity":
		return message{form, []field{{1, "-", "string", "value", "never"}}}
	case "RawExtension", "FieldsV1", "JSON":
		return message{form, []field{{1, "-", "json", "value", "never"}}}
	}
	if form == "" {
		log.Fatalf("%s.%s writes its own JSON, in a form that is not known", d.pkg.path, d.name)
	}
	return message{form, c.fields(body, d)}
}

func (c *collector) fields(body *ast.StructType, d declaration) []field {
	var fields []field
	for _, member := range body.Fields.List {
		options := tag(member, "json")
		// The envelope has the kind.
		if goName(member) == "TypeMeta" || options[0] == "-" {
			continue
		}
		f := field{number: number(member), name: options[0], omit: "never"}
		if f.number == 0 {
			log.Fatalf("%s.%s.%s is in JSON and not in protobuf", d.pkg.path, d.name, goName(member))
		}
		f.element, f.shape = c.typeOf(member.Type, d)
		if f.name == "" && len(member.Names) == 0 {
			f.name, f.shape = "-", "inline"
		} else if f.name == "" {
			f.name = goName(member)
		}
		if slices.Contains(options[1:], "omitzero") {
			f.omit = "zero"
			if f.shape == "value" && !strings.HasSuffix(f.element, "Time") {
				log.Fatalf("%s.%s.%s has omitzero, which is understood only for a time", d.pkg.path, d.name, f.name)
			}
		} else if slices.Contains(options[1:], "omitempty") {
			f.omit = "empty"
		}
		fields = append(fields, f)
	}
	return fields
}

func (c *collector) typeOf(expression ast.Expr, from declaration) (element, shape string) {
	if named, ok := c.lookUp(expression, from); ok {
		if named.pkg.messages[named.name] {
			return c.message(named), "value"
		}
		if named.pkg.ownJSON[named.name] {
			log.Fatalf("%s.%s writes its own JSON and is no message", named.pkg.path, named.name)
		}
		return c.typeOf(named.body, named)
	}
	switch expression := expression.(type) {
	case *ast.Ident:
		if scalar, ok := scalars[expression.Name]; ok {
			return scalar, "value"
		}
	case *ast.StarExpr:
		element, shape := c.typeOf(expression.X, from)
		if shape == "value" {
			shape = "pointer"
		}
		return element, shape
	case *ast.ArrayType:
		if typeName(expression.Elt) == "byte" {
			return "bytes", "value"
		}
		return c.single(expression.Elt, from), "list"
	case *ast.MapType:
		if c.single(expression.Key, from) == "string" {
			return c.single(expression.Value, from), "map"
		}
	}
	log.Fatalf("%s.%s has a member of a type that is not understood: %v", from.pkg.path, from.name, expression)
	return "", ""
}

func (c *collector) single(expression ast.Expr, from declaration) string {
	element, shape := c.typeOf(expression, from)
	if shape != "value" && shape != "pointer" {
		log.Fatalf("%s.%s has a %s within a list or a map", from.pkg.path, from.name, shape)
	}
	return element
}
