package conformance

import (
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"regexp"
	"testing"

	tfe "github.com/hashicorp/go-tfe"
)

func state(lineage string, serial int64) ([]byte, tfe.StateVersionCreateOptions) {
	bytes := fmt.Appendf(nil, `{"version": 4, "lineage": %q, "serial": %d, "resources": [], "outputs": {
		"key": {"value": "hush", "type": "string", "sensitive": true},
		"ports": {"value": [80], "type": ["list", "number"]}}}`, lineage, serial)
	return bytes, tfe.StateVersionCreateOptions{Lineage: &lineage, Serial: &serial, MD5: tfe.String(fmt.Sprintf("%x", md5.Sum(bytes)))}
}

func inline(t *testing.T, workspace, lineage string, serial int64) (*tfe.StateVersion, error) {
	bytes, options := state(lineage, serial)
	options.State = tfe.String(base64.StdEncoding.EncodeToString(bytes))
	return client.StateVersions.Create(t.Context(), workspace, options)
}

func TestStateVersions(t *testing.T) {
	ctx, org := t.Context(), organization(t)
	id := workspace(t, org, "app").ID
	fails(t, errorOf(client.StateVersions.ReadCurrent(ctx, id)), tfe.ErrResourceNotFound)
	first := must(inline(t, id, "ours", 1))
	bytes, options := state("ours", 2)
	upload := tfe.StateVersionUploadOptions{StateVersionCreateOptions: options, RawState: bytes, RawJSONState: []byte("{}")}
	second := must(client.StateVersions.Upload(ctx, id, upload))
	equal(t, second.Status, tfe.StateVersionFinalized)
	equal(t, must(client.StateVersions.Download(ctx, must(client.StateVersions.ReadCurrent(ctx, id)).DownloadURL)), bytes)

	outputs := must(client.StateVersionOutputs.ReadCurrent(ctx, id)).Items
	equal(t, []any{outputs[0].Value, outputs[1].Value, outputs[1].DetailedType}, []any{nil, []any{80.0}, []any{"list", "number"}})
	equal(t, must(client.StateVersionOutputs.Read(ctx, outputs[0].ID)).Value, "hush")
	equal(t, len(must(client.StateVersions.ListOutputs(ctx, first.ID, nil)).Items), 2)

	rollback := &struct {
		Type    string            `jsonapi:"primary,state-versions"`
		Version *tfe.StateVersion `jsonapi:"relation,rollback-state-version"`
	}{Version: &tfe.StateVersion{ID: first.ID}}
	check(must(client.NewRequest("PATCH", "workspaces/"+id+"/state-versions", rollback)).Do(ctx, &tfe.StateVersion{}))
	history := must(client.StateVersions.List(ctx, &tfe.StateVersionListOptions{Organization: org, Workspace: "app"}))
	equal(t, each(history.Items, func(version *tfe.StateVersion) int64 { return version.Serial }), []int64{3, 2, 1})
	contains(t, raw(t, "GET", "workspaces/"+id+"/state-versions"), second.ID)
}

func TestRecoveryCandidates(t *testing.T) {
	id := workspace(t, organization(t), "app").ID
	must(inline(t, id, "ours", 1))
	candidate := regexp.MustCompile(`rc-\w+`).FindString(errorOf(inline(t, id, "theirs", 1)).Error())
	path := "recovery-candidates/" + candidate
	contains(t, raw(t, "GET", "workspaces/"+id+"/recovery-candidates"), path)
	contains(t, raw(t, "GET", path), "Its lineage is theirs")
	contains(t, raw(t, "GET", path+"/download"), `"theirs"`)
	contains(t, raw(t, "GET", path+"/difference"), `"added":[]`)
	raw(t, "POST", path+"/actions/promote")
	equal(t, must(client.StateVersions.ReadCurrent(t.Context(), id)).Serial, 2)
	raw(t, "DELETE", path)
}
