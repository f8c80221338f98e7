// The Go source of one release of Kubernetes' API types.

package main

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
)

var modules = []string{"k8s.io/api", "k8s.io/apimachinery", "k8s.io/apiextensions-apiserver", "k8s.io/kube-aggregator"}

type release struct {
	minor   int
	version string
}

// download returns the folder of each module.
func (r release) download() map[string]string {
	command := exec.Command("go", "mod", "download", "-json")
	for _, module := range modules {
		command.Args = append(command.Args, module+"@"+r.version)
	}
	// Outside any module, no go.sum is written.
	command.Dir = os.TempDir()
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		log.Fatalf("cannot download %s: %v\n%s", r.version, err, output)
	}
	folders := map[string]string{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var module struct{ Path, Dir string }
		check(decoder.Decode(&module))
		folders[module.Path] = module.Dir
	}
	return folders
}

// A declaration is a named type, with what it takes to resolve the names in it.
type declaration struct {
	name    string
	body    ast.Expr
	pkg     *goPackage
	imports map[string]string
}

type goPackage struct {
	path string
	// The API group, if the package has one.
	group *string
	types map[string]declaration
	// The types that have a MarshalJSON method, and those that are protobuf messages.
	ownJSON, messages map[string]bool
}

type source struct {
	folders  map[string]string
	packages map[string]*goPackage
}

// apiPackages returns the import paths of the packages that define resources.
func (s *source) apiPackages() []string {
	paths := []string{
		"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1",
		"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1",
	}
	root := s.folders["k8s.io/api"]
	files, err := filepath.Glob(filepath.Join(root, "*", "*", "generated.proto"))
	check(err)
	for _, file := range files {
		paths = append(paths, "k8s.io/api"+filepath.ToSlash(strings.TrimPrefix(filepath.Dir(file), root)))
	}
	return paths
}

func (s *source) load(importPath string) *goPackage {
	if known := s.packages[importPath]; known != nil {
		return known
	}
	parts := strings.SplitN(importPath, "/", 3)
	if len(parts) < 3 || s.folders[parts[0]+"/"+parts[1]] == "" {
		log.Fatalf("%s is in none of the modules", importPath)
	}
	folder := filepath.Join(s.folders[parts[0]+"/"+parts[1]], parts[2])
	pkg := &goPackage{importPath, nil, map[string]declaration{}, map[string]bool{}, map[string]bool{}}
	s.packages[importPath] = pkg

	files, err := os.ReadDir(folder)
	check(err)
	for _, file := range files {
		switch name := file.Name(); {
		case name == "generated.proto":
			pkg.readProto(filepath.Join(folder, name))
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") && !strings.Contains(name, "generated"):
			pkg.readGo(filepath.Join(folder, name))
		}
	}
	return pkg
}

func (p *goPackage) readProto(file string) {
	text, err := os.ReadFile(file)
	check(err)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, "message ") {
			p.messages[strings.Fields(line)[1]] = true
		}
	}
}

func (p *goPackage) readGo(name string) {
	file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
	check(err)
	imports := map[string]string{}
	for _, spec := range file.Imports {
		importPath := unquote(spec.Path.Value)
		if spec.Name != nil {
			imports[spec.Name.Name] = importPath
		} else {
			imports[path.Base(importPath)] = importPath
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.TypeSpec:
			p.types[node.Name.Name] = declaration{node.Name.Name, node.Type, p, imports}
		case *ast.ValueSpec:
			if node.Names[0].Name == "GroupName" {
				group := unquote(node.Values[0].(*ast.BasicLit).Value)
				p.group = &group
			}
		case *ast.FuncDecl:
			if node.Recv != nil && node.Name.Name == "MarshalJSON" {
				p.ownJSON[typeName(node.Recv.List[0].Type)] = true
			}
			return false
		}
		return true
	})
}

// lookUp returns the declaration that an expression names, as seen from another.
func (s *source) lookUp(expression ast.Expr, from declaration) (declaration, bool) {
	pkg := from.pkg
	switch expression := expression.(type) {
	case *ast.SelectorExpr:
		pkg = s.load(from.imports[typeName(expression.X)])
	case *ast.Ident:
	default:
		return declaration{}, false
	}
	found, ok := pkg.types[typeName(expression)]
	return found, ok
}

// typeName returns T for T, *T and pkg.T.
func typeName(expression ast.Expr) string {
	switch expression := expression.(type) {
	case *ast.Ident:
		return expression.Name
	case *ast.SelectorExpr:
		return expression.Sel.Name
	case *ast.StarExpr:
		return typeName(expression.X)
	}
	return ""
}

func unquote(literal string) string {
	text, err := strconv.Unquote(literal)
	check(err)
	return text
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
