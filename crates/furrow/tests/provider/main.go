// A provider for Furrow's tests. Its objects live in an HTTP store that the test runs.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"
	"github.com/hashicorp/terraform-plugin-sdk/v2/plugin"
)

type object map[string]string

// store is the address of the test's store.
type store string

func (s store) call(method, id string, body, answer any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(method, string(s)+"/"+id, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return json.NewDecoder(response.Body).Decode(answer)
}

// write changes the given fields of an object, and makes it the resource's own.
func write(data *schema.ResourceData, meta any, id string, fields ...string) diag.Diagnostics {
	body := object{}
	for _, field := range fields {
		body[field] = data.Get(field).(string)
	}
	data.SetId(id)
	return diag.FromErr(meta.(store).call("PATCH", id, body, new(any)))
}

func read(_ context.Context, data *schema.ResourceData, meta any) diag.Diagnostics {
	var all map[string]object
	err := meta.(store).call("GET", "", nil, &all)
	if err == nil && all[data.Id()] == nil {
		data.SetId("")
	}
	for field, value := range all[data.Id()] {
		if err == nil {
			err = data.Set(field, value)
		}
	}
	return diag.FromErr(err)
}

func resource(create, update func(context.Context, *schema.ResourceData, any) diag.Diagnostics) *schema.Resource {
	return &schema.Resource{
		Schema: map[string]*schema.Schema{
			"name":  {Type: schema.TypeString, Required: true, ForceNew: true},
			"value": {Type: schema.TypeString, Required: true},
			"scope": {Type: schema.TypeString, Optional: true},
		},
		CreateContext: create,
		ReadContext:   read,
		UpdateContext: update,
		DeleteContext: func(_ context.Context, data *schema.ResourceData, meta any) diag.Diagnostics {
			return diag.FromErr(meta.(store).call("DELETE", data.Id(), nil, new(any)))
		},
		Importer: &schema.ResourceImporter{StateContext: schema.ImportStatePassthroughContext},
	}
}

// A setting is known by its name, so two resources with one name are one object.
func writeSetting(_ context.Context, data *schema.ResourceData, meta any) diag.Diagnostics {
	return write(data, meta, data.Get("name").(string), "name", "value", "scope")
}

func createSecret(_ context.Context, data *schema.ResourceData, meta any) diag.Diagnostics {
	return write(data, meta, data.Get("scope").(string)+"-"+data.Get("name").(string), "name", "value", "scope")
}

// The bug: it looks its object up by name, and a namesake in another scope comes first.
func updateSecret(_ context.Context, data *schema.ResourceData, meta any) diag.Diagnostics {
	var all map[string]object
	if err := meta.(store).call("GET", "", nil, &all); err != nil {
		return diag.FromErr(err)
	}
	var namesakes []string
	for id, it := range all {
		if it["name"] == data.Get("name") && id != data.Id() {
			namesakes = append(namesakes, id)
		}
	}
	slices.Sort(namesakes)
	return write(data, meta, append(namesakes, data.Id())[0], "value")
}

func main() {
	plugin.Serve(&plugin.ServeOpts{ProviderFunc: func() *schema.Provider {
		return &schema.Provider{
			Schema: map[string]*schema.Schema{"url": {Type: schema.TypeString, Required: true}},
			ResourcesMap: map[string]*schema.Resource{
				"store_setting": resource(writeSetting, writeSetting),
				"store_secret":  resource(createSecret, updateSecret),
			},
			ConfigureContextFunc: func(_ context.Context, data *schema.ResourceData) (any, diag.Diagnostics) {
				return store(data.Get("url").(string)), nil
			},
		}
	}})
}
