// Package conformance uses Furrow's API through go-tfe, the library that HashiCorp's clients share.
//
// It needs a server of its own in FURROW_ADDRESS and FURROW_TOKEN, the program in FURROW_BINARY, and a stand-in
// registry in FURROW_UPSTREAM. The end-to-end tests provide them. A route of the OpenAPI document that no test has used
// with success fails the suite.
package conformance

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

var (
	address = os.Getenv("FURROW_ADDRESS")
	client  *tfe.Client
	traffic recorder
)

// recorder notes the requests that succeeded.
type recorder struct {
	sync.Mutex
	seen []string
}

func (r *recorder) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err == nil && response.StatusCode < 300 {
		r.Lock()
		defer r.Unlock()
		r.seen = append(r.seen, request.Method+" "+strings.TrimPrefix(request.URL.Path, "/api/v2"))
	}
	return response, err
}

func connect(token string) (*tfe.Client, error) {
	return tfe.NewClient(&tfe.Config{Address: address, Token: token, HTTPClient: &http.Client{Transport: &traffic}})
}

func TestMain(m *testing.M) {
	client = must(connect(os.Getenv("FURROW_TOKEN")))
	if code := m.Run(); code != 0 {
		os.Exit(code)
	}
	if flag.Lookup("test.run").Value.String() != "" {
		fmt.Println("Only some tests ran, so the routes were not counted.")
		return
	}
	unused, total := unusedRoutes()
	if len(unused) > 0 {
		fmt.Printf("No test uses these routes:\n%s\n", strings.Join(unused, "\n"))
		os.Exit(1)
	}
	fmt.Printf("All %d routes were used.\n", total)
}

func unusedRoutes() (unused []string, total int) {
	var description struct{ Paths map[string]map[string]any }
	response := must(http.Get(address + "/api/v2/openapi.json"))
	defer response.Body.Close()
	check(json.NewDecoder(response.Body).Decode(&description))
	for path, operations := range description.Paths {
		for method := range operations {
			route := strings.ToUpper(method) + " " + path
			pattern := regexp.MustCompile("^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(route, "[^/]+") + "$")
			if !slices.ContainsFunc(traffic.seen, pattern.MatchString) {
				unused = append(unused, route)
			}
			total++
		}
	}
	slices.Sort(unused)
	return unused, total
}
