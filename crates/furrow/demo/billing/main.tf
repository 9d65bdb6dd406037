# In a run, localterraform.com stands for the server, whatever its address is.
data "terraform_remote_state" "network" {
  backend = "remote"
  config = {
    hostname     = "localterraform.com"
    organization = "demo"
    workspaces   = { name = "network" }
  }
}

resource "terraform_data" "database" {
  for_each         = toset(["invoices", "ledger", "payments"])
  input            = { host = "${each.key}.${data.terraform_remote_state.network.outputs.domain}" }
  triggers_replace = data.terraform_remote_state.network.outputs.domain
}
