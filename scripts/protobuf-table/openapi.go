// The structs of the k8s-openapi that Cargo.lock names, in every version that it has.

package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Its source is generated, and so regular enough for these.
var (
	structPattern = regexp.MustCompile(`(?m)^pub struct (\w+)[ (]`)
	memberPattern = regexp.MustCompile(`(?m)^    pub (\w+): (.*),$`)
	keyPattern    = regexp.MustCompile(`"(\S+)" => Field::Key_(\w+),`)
	pathPattern   = regexp.MustCompile(`crate::([\w:]+)`)
)

type openAPI struct {
	// Ascending, as are all lists of minors here.
	minors  []int
	sources map[int]string
	// The text of each struct's file, by its folder and its name.
	files map[string]map[string]string
}

type rustStruct struct {
	minors []int
	// By their names in JSON.
	members map[string]*member
}

type member struct {
	name   string
	minors []int
	// The paths of k8s-openapi's own types that it holds, in any version.
	types []string
}

func findOpenAPI() openAPI {
	command := exec.Command("cargo", "metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple")
	command.Stderr = os.Stderr
	output, err := command.Output()
	check(err)
	var metadata struct {
		Packages []struct {
			Name     string
			Manifest string `json:"manifest_path"`
		}
	}
	check(json.Unmarshal(output, &metadata))
	found := openAPI{sources: map[int]string{}, files: map[string]map[string]string{}}
	for _, crate := range metadata.Packages {
		if crate.Name != "k8s-openapi" {
			continue
		}
		folders, err := filepath.Glob(filepath.Join(filepath.Dir(crate.Manifest), "src", "v1_*"))
		check(err)
		for _, folder := range folders {
			var minor int
			_, err := fmt.Sscanf(filepath.Base(folder), "v1_%d", &minor)
			check(err)
			found.minors = append(found.minors, minor)
			found.sources[minor] = folder
		}
	}
	if len(found.minors) == 0 {
		log.Fatal("cannot find the source of k8s-openapi")
	}
	slices.Sort(found.minors)
	return found
}

// load takes a path such as api::core::v1::Pod.
func (o openAPI) load(path string) rustStruct {
	s := rustStruct{members: map[string]*member{}}
	steps := strings.Split(path, "::")
	for _, minor := range o.minors {
		folder := filepath.Join(o.sources[minor], filepath.Join(steps[:len(steps)-1]...))
		if text, ok := o.structsIn(folder)[steps[len(steps)-1]]; ok {
			s.add(minor, text)
		}
	}
	if len(s.minors) == 0 {
		log.Fatalf("k8s-openapi has no struct %s", path)
	}
	return s
}

func (o openAPI) structsIn(folder string) map[string]string {
	if o.files[folder] == nil {
		o.files[folder] = map[string]string{}
		files, err := filepath.Glob(filepath.Join(folder, "*.rs"))
		check(err)
		for _, file := range files {
			text, err := os.ReadFile(file)
			check(err)
			if name := structPattern.FindSubmatch(text); name != nil {
				o.files[folder][string(name[1])] = string(text)
			}
		}
	}
	return o.files[folder]
}

func (s *rustStruct) add(minor int, text string) {
	s.minors = append(s.minors, minor)
	jsonNames := map[string]string{}
	for _, key := range keyPattern.FindAllStringSubmatch(text, -1) {
		jsonNames[key[2]] = key[1]
	}
	for _, declaration := range memberPattern.FindAllStringSubmatch(text, -1) {
		name := declaration[1]
		m := s.members[jsonNames[name]]
		if m == nil {
			m = &member{name: name}
			s.members[jsonNames[name]] = m
		}
		if m.name != name {
			log.Fatalf("k8s-openapi calls one member both %s and %s", m.name, name)
		}
		m.minors = append(m.minors, minor)
		if path := pathPattern.FindStringSubmatch(declaration[2]); path != nil && !slices.Contains(m.types, path[1]) {
			m.types = append(m.types, path[1])
		}
	}
}
