package conformance

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	tfe "github.com/hashicorp/go-tfe"
)

// check panics, since Go cannot pass a call's two results on together with a *testing.T. The trace names the line.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func errorOf[T any](_ T, err error) error { return err }

func equal[T any](t *testing.T, got, wanted T) {
	t.Helper()
	if !reflect.DeepEqual(got, wanted) {
		t.Errorf("got %#v, wanted %#v", got, wanted)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q is missing from %q", part, text)
	}
}

func matches(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("%q does not match %s", text, pattern)
	}
}

func fails(t *testing.T, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Errorf("got the error %v, wanted %v", got, wanted)
	}
}

func each[T, U any](items []T, field func(T) U) []U {
	fields := []U{}
	for _, item := range items {
		fields = append(fields, field(item))
	}
	return fields
}

func names(list *tfe.WorkspaceList) []string {
	return each(list.Items, func(workspace *tfe.Workspace) string { return workspace.Name })
}

// until's limit only keeps a broken test from hanging.
func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// organization makes one that is named after the test.
func organization(t *testing.T) string {
	options := tfe.OrganizationCreateOptions{Name: tfe.String(t.Name()), Email: tfe.String("ops@example.invalid")}
	return must(client.Organizations.Create(t.Context(), options)).Name
}

func workspace(t *testing.T, organization, name string) *tfe.Workspace {
	return must(client.Workspaces.Create(t.Context(), organization, tfe.WorkspaceCreateOptions{Name: &name}))
}

func upload(t *testing.T, workspace *tfe.Workspace, code string) *tfe.ConfigurationVersion {
	folder := t.TempDir()
	check(os.WriteFile(filepath.Join(folder, "main.tf"), []byte(code), 0o644))
	options := tfe.ConfigurationVersionCreateOptions{AutoQueueRuns: tfe.Bool(false)}
	version := must(client.ConfigurationVersions.Create(t.Context(), workspace.ID, options))
	check(client.ConfigurationVersions.Upload(t.Context(), version.UploadURL, folder))
	return version
}

func reaching(t *testing.T, run *tfe.Run, status tfe.RunStatus) *tfe.Run {
	t.Helper()
	until(t, string(status), func() bool {
		run = must(client.Runs.Read(t.Context(), run.ID))
		if run.Status == tfe.RunErrored {
			t.Fatalf("the run failed: %s", text(must(client.Plans.Logs(t.Context(), run.Plan.ID))))
		}
		return run.Status == status
	})
	return run
}

func text(reader io.Reader) string { return string(must(io.ReadAll(reader))) }

// raw uses a route for which go-tfe has no method, through go-tfe's own transport.
func raw(t *testing.T, method, path string) string {
	var body strings.Builder
	check(must(client.NewRequest(method, path, nil)).Do(t.Context(), &body))
	return body.String()
}

// fetch sends no token.
func fetch(url string) string {
	response := must((&http.Client{Transport: &traffic}).Get(url))
	defer response.Body.Close()
	return text(response.Body)
}

// send is raw with a body, which go-tfe cannot make for routes that it does not know.
func send(method, path, body string) string {
	request := must(http.NewRequest(method, address+"/api/v2/"+path, strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+os.Getenv("FURROW_TOKEN"))
	response := must((&http.Client{Transport: &traffic}).Do(request))
	defer response.Body.Close()
	return text(response.Body)
}

func idIn(document, prefix string) string {
	return regexp.MustCompile(prefix + `-\w{16}`).FindString(document)
}
