package verbs_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rxed/rxed/internal/test/rig"
)

func documentedTypes(t *testing.T, pattern string) map[string]*doc.Type {
	set := token.NewFileSet()
	var files []*ast.File
	for _, name := range rig.Must(filepath.Glob(pattern))(t) {
		files = append(files, rig.Must(parser.ParseFile(set, name, nil, parser.ParseComments))(t))
	}
	types := map[string]*doc.Type{}
	for _, typ := range rig.Must(doc.NewFromFiles(set, files, ""))(t).Types {
		types[typ.Name] = typ
	}
	return types
}

// go doc does not follow an alias, so its comment has to show what is behind it.
func TestAliasesShowTheirFieldsAndMethods(t *testing.T) {
	behind, members := documentedTypes(t, "../transport/ib/*.go"), 0
	for name, alias := range documentedTypes(t, "*.go") {
		target, ok := alias.Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		var want []string
		for _, m := range behind[target.Sel.Name].Methods {
			if m.Name != "String" && m.Name != "Error" {
				want = append(want, `\) `+m.Name+`\(`)
			}
		}
		if s, ok := behind[target.Sel.Name].Decl.Specs[0].(*ast.TypeSpec).Type.(*ast.StructType); ok {
			for _, field := range s.Fields.List {
				for _, n := range field.Names {
					want = append(want, `\t`+n.Name+` `)
				}
			}
		}
		for _, pattern := range want {
			if members++; !regexp.MustCompile(pattern).MatchString(alias.Doc) {
				t.Errorf("the comment of %s lacks %s", name, pattern)
			}
		}
	}
	if members == 0 {
		t.Error("no alias has a field or a method")
	}
}
